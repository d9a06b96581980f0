"""Finding the shape and dtype of every entry of a graph from those of a few variables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_engine.ir.arrays import FLOAT16, FLOAT32, FLOAT64, DType, Shape, Spec
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.operator import Operator, PartialDTypes, PartialShapes
from oarlock_engine.ir.rules import checked_dtypes, checked_shapes, exact_dtypes
from oarlock_engine.support.errors import EngineError

_TRIAL_BATCHES = (2, 720720)
_SMALL_TRIAL_BATCHES = (2, 12)
"""For a user's operator, which may find its shapes by running on arrays of that size."""
_TRIAL_LENGTHS = (720720, 1441440)


def is_complete(shape: Shape | None) -> bool:
    """In a graph, a length of 0 means one that is not known yet."""
    return bool(shape) and all(shape or ())


def _declared(graph: Graph, given: Mapping[str, Any], annotation: str, kind: Any) -> dict[Entry, Any]:
    """What the caller says of each variable, or else what its own annotation does."""
    if unknown := [name for name in given if name not in graph.variables]:
        raise EngineError(f"The graph has no input {unknown[0]!r}. It has {', '.join(graph.variables)}.")
    found = {}
    for name, node in graph.variables.items():
        value = given.get(name, node.attributes.get(annotation))
        if value is not None:
            with blaming(node):
                found[Entry(node)] = parse_attribute(annotation.strip("_"), kind, value)
    return found


def _propagate(
    graph: Graph, known: dict[Entry, Any], visit: Callable[[Operator, list[Entry], list[Entry]], bool]
) -> None:
    """Visit operators, forwards and backwards in turn, until each says that it is done or nothing more is learnt."""
    pending: list[tuple[Node, Operator]] = [(node, node.op) for node in graph.nodes if node.op]
    while pending:
        before = dict(known)
        unfinished = []
        for node, op in pending:
            inputs = [graph.canonical(entry) for entry in node.inputs]
            outputs = [Entry(node, index) for index in range(len(op.output_names()))]
            with blaming(node):
                if not visit(op, inputs, outputs):
                    unfinished.append((node, op))
        pending = unfinished[::-1] if known != before else []


def _batchwise_shapes(op: Operator, inputs: PartialShapes) -> list[Shape] | None:
    """The shapes of the inputs and outputs, with 0 for the batch size, if only that is unknown and `op` keeps it.

    Rules take whole shapes, so they are tried with two batch sizes to see what follows the batch and what does not.
    """
    trials = []
    for batch in _SMALL_TRIAL_BATCHES if op.runs_user_code else _TRIAL_BATCHES:
        shapes = [(shape[0] or batch, *shape[1:]) if shape and all(shape[1:]) else None for shape in inputs]
        try:
            whole = [shape for shape in checked_shapes(op, shapes, op.input_names()) if shape is not None]
            outputs = op.output_shapes(whole) if len(whole) == len(inputs) else []
        except EngineError:
            return None
        if not outputs or outputs[0][0] != batch:
            return None
        trials.append([*whole, *outputs])
    return [tuple(one if one == other else 0 for one, other in zip(*pair)) for pair in zip(*trials)]


def _parameter_shapes(op: Operator, data: Shape) -> PartialShapes:
    """What follows of the other inputs from a first one that has unknown lengths: whatever two trials agree on."""
    others: list[Shape | None] = [None] * (len(op.input_names()) - 1)
    try:
        first, second = (
            op.expected_shapes([tuple(length or trial for length in data), *others])[1:] for trial in _TRIAL_LENGTHS
        )
    except EngineError:
        return ()
    return [
        tuple(left if left == right else 0 for left, right in zip(one, other)) if one and other else None
        for one, other in zip(first, second)
    ]


def _fixed_dtypes(op: Operator) -> PartialDTypes:
    """The dtypes of the outputs, such as a cast's, that do not depend on that of the only input."""
    try:
        first, second = op.output_dtypes([FLOAT16]), op.output_dtypes([FLOAT64])
    except EngineError:
        return ()
    return [one if one == other else None for one, other in zip(first, second)]


def infer_shapes(graph: Graph, given: Mapping[str, Shape], results: PartialShapes = ()) -> dict[Entry, Shape]:
    """Every shape that follows from `given`, and from the outputs' `results`. Some may be missing, or incomplete."""
    known: dict[Entry, Shape] = _declared(graph, given, "__shape__", Shape)
    # Files from late MXNet versions write an unknown length as -1.
    known = {entry: tuple(max(length, 0) for length in shape) for entry, shape in known.items() if shape}

    def learn(entry: Entry, shape: Shape) -> None:
        before = known.get(entry, shape)
        if len(before) != len(shape) or any(old and new and old != new for old, new in zip(before, shape)):
            raise EngineError(f"{entry.name!r} has shape {before}, but must have {shape}.")
        known[entry] = tuple(old or new for old, new in zip(before, shape))

    def visit(op: Operator, inputs: list[Entry], outputs: list[Entry]) -> bool:
        if op.subgraphs():
            arguments, answers = op.partial_shapes([known.get(entry) for entry in inputs])
            for entry, found in zip(inputs + outputs, arguments + answers):
                if found:
                    learn(entry, found)
            return all(is_complete(known.get(entry)) for entry in inputs + outputs)
        if op.same_shape:
            entries = inputs + outputs
            for entry in [entry for entry in entries if entry in known]:
                learn(entries[0], known[entry])
            for entry in entries if entries[0] in known else ():
                learn(entry, known[entries[0]])
        shapes = [known[entry] if is_complete(known.get(entry)) else None for entry in inputs]
        deduced = checked_shapes(op, shapes, [entry.name for entry in inputs])
        for entry, shape in zip(inputs, deduced):
            if shape is not None:
                learn(entry, shape)
        # A recurrent network's first state has a batch size of 0, which only the nodes after it decide.
        unbatched = [entry for entry in inputs if entry in known and known[entry][0] == 0]
        if unbatched and (partial := _batchwise_shapes(op, [known.get(entry) for entry in inputs])):
            for entry, shape in zip(inputs + outputs, partial):
                learn(entry, shape)
            learn(unbatched[0], (known[outputs[0]][0], *known[unbatched[0]][1:]))
        if len(inputs) > 1 and inputs[0] in known and not is_complete(known[inputs[0]]) and not op.runs_user_code:
            for entry, shape in zip(inputs[1:], _parameter_shapes(op, known[inputs[0]])):
                if shape and entry not in known:
                    learn(entry, shape)
        if not all(is_complete(known.get(entry)) for entry in inputs):
            return False
        for entry, shape in zip(outputs, op.output_shapes([known[entry] for entry in inputs]), strict=True):
            learn(entry, tuple(shape))
        return True

    for output, result in zip(graph.outputs, results):
        if result:
            learn(graph.canonical(output), result)
    _propagate(graph, known, visit)
    return known


def infer_dtypes(
    graph: Graph, given: Mapping[str, DType], default: DType | None = None, shapes: Mapping[Entry, Shape] | None = None
) -> dict[Entry, DType]:
    """Every dtype that follows from `given`. With a `default`, variables that nothing decides take it.

    With the `shapes` of all entries, indices get a dtype that holds them.
    """
    known: dict[Entry, DType] = _declared(graph, given, "__dtype__", DType)

    def visit(op: Operator, inputs: list[Entry], outputs: list[Entry]) -> bool:
        dtypes = checked_dtypes(op, [known.get(entry) for entry in inputs], [entry.name for entry in inputs])
        for entry, dtype in zip(inputs, dtypes):
            if dtype is not None and entry.node.op is None:
                known[entry] = dtype
        undecided = [entry for entry in inputs if entry not in known]
        if not undecided:
            own = [known[entry] for entry in inputs]
            found = exact_dtypes(op, own, [shapes[entry] for entry in inputs]) if shapes else op.output_dtypes(own)
            known.update(zip(outputs, found, strict=True))
        elif len(inputs) == 1 and not op.runs_user_code:
            known.update((entry, dtype) for entry, dtype in zip(outputs, _fixed_dtypes(op)) if dtype is not None)
        return not undecided

    def visit_with_default(op: Operator, inputs: list[Entry], outputs: list[Entry]) -> bool:
        for entry in inputs:
            if visit(op, inputs, outputs):
                return True
            if entry.node.op is None and default is not None:
                known.setdefault(entry, default)
        return visit(op, inputs, outputs)

    _propagate(graph, known, visit)
    if default is not None:
        _propagate(graph, known, visit_with_default)
        for node in graph.variables.values():
            known.setdefault(Entry(node), default)
    return known


def complete_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> dict[Entry, Shape]:
    """The shape of every entry, or an error that says which inputs are still needed."""
    found = infer_shapes(graph, shapes)
    unknown: Sequence[str] = [name for name, node in graph.variables.items() if not is_complete(found.get(Entry(node)))]
    unknown = unknown or [entry.name for entry, shape in found.items() if not is_complete(shape)]
    if unknown:
        listed = ", ".join(map(repr, unknown[:6])) + (f" and {len(unknown) - 6} more" if len(unknown) > 6 else "")
        raise EngineError(f"The shape of {listed} does not follow from the shapes given. Give it as well.")
    return found


def infer_specs(graph: Graph, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]) -> dict[Entry, Spec]:
    found = complete_shapes(graph, shapes)
    return {entry: Spec(found[entry], dtype) for entry, dtype in infer_dtypes(graph, dtypes, FLOAT32, found).items()}
