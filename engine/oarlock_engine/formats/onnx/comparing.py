"""Running a file in ONNX Runtime, and its graph here, on the same inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock_engine.compiler.planner import Planner
from oarlock_engine.formats.onnx import package
from oarlock_engine.ir.arrays import HALF_DTYPES, Spec, is_float
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.uses import uses_of_variables
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.support.errors import EngineError

Arrays = Mapping[str, np.ndarray]
TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2
"""As shares of an output's largest value."""
_FLOOR = 1e-6
_MOST_INDEX = 8
_CHOOSING = ("nms", "Detection", "argm", "sort", "topk", "greater", "lesser", "equal", "floor", "ceil", "round", "sign")
"""In the names of operators whose outputs jump, so that rounding in their inputs can change them by any amount."""


class DisagreementError(EngineError):
    pass


def random_inputs(graph: Graph, specs: Mapping[str, Spec]) -> dict[str, np.ndarray]:
    """Small whole numbers for what is used as indices, lengths or masks."""
    uses = uses_of_variables(graph)
    whole = {name for name, node, at in uses if node.op and node.op.input_names()[at] in node.op.any_dtype}
    rng, inputs = np.random.default_rng(0), {}
    for name, (shape, dtype) in specs.items():
        is_whole = name in whole or not is_float(dtype)
        inputs[name] = np.asarray(rng.integers(1, _MOST_INDEX, shape) if is_whole else rng.uniform(0, 1, shape), dtype)
    return inputs


def runtime_outputs(path: Path, inputs: Arrays) -> list[np.ndarray]:
    runtime = package("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return session.run(None, dict(inputs))
    except Exception as error:
        raise DisagreementError(
            f"ONNX Runtime cannot run it: {str(error).replace(str(path.parent), '')[:600]}"
        ) from None


def own_outputs(graph: Graph, weights: Arrays, inputs: Arrays) -> list[np.ndarray]:
    given = {name: inputs[name] for name in graph.variables if name in inputs}
    bound = {name: np.require(weights[name], requirements=["C", "W"]) for name in graph.variables if name not in given}
    planner = Planner(graph, HOST, {name: values.dtype for name, values in (given | bound).items()})
    return [np.array(each) for each in GraphExecutor(planner, bound, {}).forward(given, is_train=False)]


def largest_gap(names: Sequence[str], ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], is_half: bool) -> float:
    """As a share of the output's largest value. Raises `DisagreementError` beyond the tolerance."""
    largest = 0.0
    for name, own, other in zip(names, ours, theirs, strict=True):
        if own.shape != other.shape:
            raise DisagreementError(f"{name} has the shape {other.shape} in ONNX Runtime, and {own.shape} here.")
        own, other = own.astype(np.float64), other.astype(np.float64)
        is_finite = np.isfinite(own)
        gap = np.abs(own[is_finite] - other[is_finite]).max(initial=0)
        share = gap / (np.abs(own[is_finite]).max(initial=0) + _FLOOR / TOLERANCE)
        is_close = share <= (HALF_TOLERANCE if is_half else TOLERANCE)
        if not is_close or not np.array_equal(own[~is_finite], other[~is_finite], equal_nan=True):
            raise DisagreementError(f"{name} differs by up to {gap:.3g} between ONNX Runtime and Oarlock.")
        largest = max(largest, share)
    return largest


def has_half_precision(*arrays: Arrays) -> bool:
    return any(values.dtype in HALF_DTYPES for each in arrays for values in each.values())


def cut_before_choices(graph: Graph) -> tuple[Graph, dict[str, Entry]]:
    """A graph in which operators that jump read variables, and what each of those stands for.

    What the variables stand for follows its own outputs, so that both sides of every cut can be compared.
    """
    copies: dict[Node, Node] = {}
    variables: dict[Entry, Entry] = {}

    def copied(entry: Entry) -> Entry:
        return Entry(copies[entry.node], entry.output)

    for node in graph.nodes:
        jumps = node.op is not None and any(word in node.op.name for word in _CHOOSING)
        for entry in node.inputs if jumps else ():
            if entry.node.op:
                variables.setdefault(entry, Entry(Node(f"<cut {len(variables)}>")))
        inputs = tuple(variables[entry] if jumps and entry.node.op else copied(entry) for entry in node.inputs)
        copies[node] = Node(node.name, node.op, inputs, node.attributes)
    return Graph(map(copied, [*graph.outputs, *variables])), {each.name: entry for entry, each in variables.items()}
