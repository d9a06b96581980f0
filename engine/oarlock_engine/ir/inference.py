"""Finding the shape and dtype of every entry of a graph from those of a few variables."""

import collections
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import (
    FLAG_OF_DTYPE,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UNKNOWN,
    DType,
    Shape,
    Spec,
    is_complete,
    merged,
)
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.operator import Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.rules import checked_dtypes, checked_shapes, exact_dtypes, output_shapes
from oarlock_engine.support.errors import EngineError

_TRIAL_BATCHES = (2, 720720)
_SMALL_TRIAL_BATCHES = (2, 12)
"""For a user's operator, which may find its shapes by running on arrays of that size."""
_TRIAL_LENGTHS = (720720, 1441440)


def _declared(graph: Graph, given: Mapping[str, Any], annotation: str, read: Callable[[Any], Any]) -> dict[Entry, Any]:
    """What the caller says of each variable, or else what its own annotation does."""
    if unknown := [name for name in given if name not in graph.variables]:
        raise EngineError(f"The graph has no input {unknown[0]!r}. It has {', '.join(graph.variables)}.")
    found = {}
    for name, node in graph.variables.items():
        value = given.get(name)
        if name not in given and annotation in node.attributes:
            with blaming(node):
                value = read(node.attributes)
        if value is not None:
            found[Entry(node)] = value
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


def _filled(shape: Shape, trial: int) -> Shape:
    return tuple(trial if length == UNKNOWN else length for length in shape)


def _agreed(one: Shape, other: Shape) -> Shape:
    return tuple(left if left == right else UNKNOWN for left, right in zip(one, other))


def _batchwise_shapes(op: Operator, inputs: PartialShapes) -> list[Shape] | None:
    """The shapes of the inputs and outputs, if only the batch size is unknown and `op` keeps it.

    Rules take whole shapes, so they are tried with two batch sizes to see what follows the batch and what does not.
    """
    trials = []
    for batch in _SMALL_TRIAL_BATCHES if op.runs_user_code else _TRIAL_BATCHES:
        shapes = [_filled(shape, batch) if shape is not None and is_complete(shape[1:]) else None for shape in inputs]
        try:
            whole = [shape for shape in checked_shapes(op, shapes, op.input_names()) if shape is not None]
            outputs = output_shapes(op, whole) if len(whole) == len(inputs) else []
        except EngineError:
            return None
        if not outputs or outputs[0][:1] != (batch,):
            return None
        trials.append([*whole, *outputs])
    return list(map(_agreed, *trials))


def _parameter_shapes(op: Operator, data: Shape) -> PartialShapes:
    """What follows of the other inputs from a first one that has unknown lengths: whatever two trials agree on."""
    others: list[Shape | None] = [None] * (len(op.input_names()) - 1)
    try:
        first, second = (op.expected_shapes([_filled(data, trial), *others])[1:] for trial in _TRIAL_LENGTHS)
    except EngineError:
        return ()
    return [None if one is None or other is None else _agreed(one, other) for one, other in zip(first, second)]


def _tried(op: Operator, inputs: Shapes) -> list[Shape] | None:
    """The outputs' shapes, or None if `op` refuses these inputs."""
    try:
        checked_shapes(op, inputs, op.input_names())
        return output_shapes(op, inputs)
    except EngineError:
        return None


def _length_from_outputs(op: Operator, inputs: Shapes, outputs: PartialShapes) -> int | None:
    """The inputs' only unknown length, if a known length of an output grows in step with it."""

    def tried(length: int) -> list[Shape]:
        return _tried(op, [_filled(shape, length) for shape in inputs]) or []

    small, large = _TRIAL_LENGTHS
    for index, (actual, first, second) in enumerate(zip(outputs, tried(small), tried(large))):
        for axis, (wanted, low, high) in enumerate(zip(actual or (), first, second)):
            # With a slope under 1, as of a stride, several lengths give the same output.
            slope, rest = divmod(high - low, large - small)
            if wanted != UNKNOWN and slope > 0 and not rest and (length := small + (wanted - low) // slope) > 0:
                found = tried(length)
                return length if found and found[index][axis : axis + 1] == (wanted,) else None
    return None


def _length_from_inputs(op: Operator, inputs: Shapes) -> int | None:
    """The length of the one axis on which some inputs are unknown, if the others leave each of them no choice."""
    candidates = {1, _TRIAL_LENGTHS[0]}.union(*filter(is_complete, inputs))
    accepted = [length for length in candidates if _tried(op, [_filled(shape, length) for shape in inputs])]
    if len(accepted) != 1:
        return None
    for moved in (index for index, shape in enumerate(inputs) if not is_complete(shape)):
        if _tried(op, [_filled(shape, accepted[0] * (1 + (at == moved))) for at, shape in enumerate(inputs)]):
            return None
    return accepted[0]


def _completed_inputs(op: Operator, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
    """What follows of the inputs' unknown lengths, such as a first state's batch size or a flattened weight's width."""
    inputs = op.input_shapes(inputs, outputs)
    ranked = [shape for shape in inputs if shape is not None]
    axes = [axis for shape in ranked for axis, length in enumerate(shape) if length == UNKNOWN]
    if len(ranked) < len(inputs) or len(set(axes)) != 1 or op.runs_user_code:
        return inputs
    length = _length_from_outputs(op, ranked, outputs) if len(axes) == 1 and any(outputs) else None
    if length is None and any(map(is_complete, ranked)):
        length = _length_from_inputs(op, ranked)
    return inputs if length is None else [_filled(shape, length) for shape in ranked]


def _shapes_by_axis(op: Operator, inputs: Shapes, outputs: PartialShapes) -> list[Shape]:
    """The inputs and outputs, as far as they follow when several lengths are unknown, or else nothing.

    Each unknown axis is lengthened by itself, to see which of the outputs' lengths follow it.
    """
    small, large = _TRIAL_LENGTHS

    def filled(lengths: Mapping[int, int], other: int) -> list[Shape]:
        return [tuple(lengths.get(at, other) if n == UNKNOWN else n for at, n in enumerate(shape)) for shape in inputs]

    unknown = collections.Counter(axis for shape in inputs for axis, length in enumerate(shape) if length == UNKNOWN)
    if not (base := _tried(op, filled({}, small))):
        return []
    followers: dict[tuple[int, int], dict[int, int]] = collections.defaultdict(dict)
    """For an output and its axis: how much it grew with each axis of the inputs."""
    for axis in unknown:
        moved = _tried(op, filled({axis: large}, small))
        # An output that ignores so long an axis may still follow a short one, as a slice does.
        if not moved or moved == base or list(map(len, moved)) != list(map(len, base)):
            return []
        for index, (before, after) in enumerate(zip(base, moved)):
            for at, (low, high) in enumerate(zip(before, after)):
                if low != high:
                    followers[index, at][axis] = high - low
    solved = {}
    for (index, at), growth in followers.items():
        (axis, grown), *others = growth.items()
        slope, rest = divmod(grown, large - small)
        actual = outputs[index] or ()
        if not others and unknown[axis] == 1 and slope > 0 and not rest and len(actual) == len(base[index]):
            steps, rest = divmod(actual[at] - base[index][at], slope)
            if actual[at] != UNKNOWN and not rest and small + steps > 0:
                solved[axis] = small + steps
    return filled(solved, UNKNOWN) + [
        tuple(UNKNOWN if (index, at) in followers else length for at, length in enumerate(shape))
        for index, shape in enumerate(base)
    ]


def _dtypes_from_outputs(op: Operator, inputs: PartialDTypes, outputs: PartialDTypes) -> PartialDTypes:
    """The inputs' dtypes, if only one choice for the first that is undecided gives these outputs."""
    free = [name in op.any_dtype for name in op.input_names()]
    first = next((at for at, dtype in enumerate(inputs) if dtype is None and not free[at]), None)
    if first is None or op.runs_user_code or all(dtype is None for dtype in outputs):
        return inputs
    fitting = []
    for trial in FLAG_OF_DTYPE:
        with contextlib.suppress(EngineError):
            tried = checked_dtypes(op, [*inputs[:first], trial, *inputs[first + 1 :]], op.input_names())
            found = op.output_dtypes([FLOAT32 if dtype is None else dtype for dtype in tried])
            if all(wanted is None or wanted == dtype for wanted, dtype in zip(outputs, found)):
                fitting.append(tried)
    return fitting[0] if len(fitting) == 1 else inputs


def _dtypes_called_for(graph: Graph, known: Mapping[Entry, DType]) -> dict[Entry, DType]:
    """Those of undecided variables that follow from what the nodes further on need."""
    wanted = dict(known)
    for node in reversed(graph.nodes):
        inputs = [graph.canonical(entry) for entry in node.inputs]
        if node.op is None or all(entry in wanted for entry in inputs):
            continue
        outputs = [wanted.get(Entry(node, index)) for index in range(len(node.op.output_names()))]
        with blaming(node):
            dtypes = checked_dtypes(node.op, [wanted.get(entry) for entry in inputs], [entry.name for entry in inputs])
            for entry, dtype in zip(inputs, _dtypes_from_outputs(node.op, dtypes, outputs)):
                if dtype is not None:
                    wanted.setdefault(entry, dtype)
    return {entry: dtype for entry, dtype in wanted.items() if entry.node.op is None and entry not in known}


def _fixed_dtypes(op: Operator) -> PartialDTypes:
    """The dtypes of the outputs, such as a cast's, that do not depend on that of the only input."""
    try:
        first, second = op.output_dtypes([FLOAT16]), op.output_dtypes([FLOAT64])
    except EngineError:
        return ()
    return [one if one == other else None for one, other in zip(first, second)]


def infer_shapes(graph: Graph, given: Mapping[str, Shape | None], results: PartialShapes = ()) -> dict[Entry, Shape]:
    """Every shape that follows from `given`, and from the outputs' `results`. Some may be missing, or incomplete."""
    known: dict[Entry, Shape] = _declared(graph, given, "__shape__", legacy_shapes.declared)

    def learn(entry: Entry, shape: Shape) -> None:
        before = known.get(entry, shape)
        if (both := merged(before, shape)) is None:
            raise EngineError(f"{entry.name!r} has shape {before}, but must have {shape}.")
        known[entry] = both

    def visit(op: Operator, inputs: list[Entry], outputs: list[Entry]) -> bool:
        if op.subgraphs():
            arguments, answers = op.partial_shapes([known.get(entry) for entry in inputs])
            for entry, found in zip(inputs + outputs, arguments + answers):
                if found is not None:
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
        # A recurrent network's first state has an unknown batch size, which only the nodes after it decide.
        unbatched = [entry for entry in inputs if entry in known and known[entry][:1] == (UNKNOWN,)]
        if unbatched and (partial := _batchwise_shapes(op, [known.get(entry) for entry in inputs])):
            for entry, shape in zip(inputs + outputs, partial):
                learn(entry, shape)
            learn(unbatched[0], (known[outputs[0]][0], *known[unbatched[0]][1:]))
        if len(inputs) > 1 and inputs[0] in known and not is_complete(known[inputs[0]]) and not op.runs_user_code:
            for entry, shape in zip(inputs[1:], _parameter_shapes(op, known[inputs[0]])):
                if shape is not None and entry not in known:
                    learn(entry, shape)
        if not all(is_complete(known.get(entry)) for entry in inputs):
            so_far = ([known.get(entry) for entry in entries] for entries in (inputs, outputs))
            for entry, shape in zip(inputs, _completed_inputs(op, *so_far)):
                if shape is not None:
                    learn(entry, shape)
            return False
        for entry, shape in zip(outputs, output_shapes(op, [known[entry] for entry in inputs]), strict=True):
            learn(entry, legacy_shapes.read(shape) or () if op.has_legacy_shapes and not inputs else shape)
        return True

    def visit_by_axis(op: Operator, inputs: list[Entry], outputs: list[Entry]) -> bool:
        if visit(op, inputs, outputs):
            return True
        if all(entry in known for entry in inputs) and not op.runs_user_code and not op.subgraphs():
            found = _shapes_by_axis(op, [known[entry] for entry in inputs], [known.get(entry) for entry in outputs])
            for entry, shape in zip(inputs + outputs, found):
                learn(entry, shape)
            for entry, shape in zip(outputs, op.partial_outputs([known[entry] for entry in inputs])):
                learn(entry, shape)
        return False

    for output, result in zip(graph.outputs, results):
        if result is not None:
            learn(graph.canonical(output), result)
    _propagate(graph, known, visit)
    if not all(map(is_complete, known.values())):
        _propagate(graph, known, visit_by_axis)
    return known


def infer_dtypes(
    graph: Graph, given: Mapping[str, DType], default: DType | None = None, shapes: Mapping[Entry, Shape] | None = None
) -> dict[Entry, DType]:
    """Every dtype that follows from `given`. Without a `default`, they also follow backwards.

    With one, variables that their own operators do not decide take it, so that a stray cast far on is an error and
    does not change the dtype of a whole model.
    With the `shapes` of all entries, indices get a dtype that holds them.
    """
    read = functools.partial(parse_attribute, "dtype", DType)
    given = {name: None if dtype is None else read(dtype) for name, dtype in given.items()}
    known: dict[Entry, DType] = _declared(graph, given, "__dtype__", lambda attributes: read(attributes["__dtype__"]))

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
    while default is None and (called_for := _dtypes_called_for(graph, known)):
        known |= called_for
        _propagate(graph, known, visit)
    if default is not None:
        _propagate(graph, known, visit_with_default)
        for node in graph.variables.values():
            known.setdefault(Entry(node), default)
    return known


def complete_shapes(graph: Graph, shapes: Mapping[str, Shape | None]) -> dict[Entry, Shape]:
    """The shape of every entry, or an error that says which inputs are still needed."""
    if graph.dynamic_nodes:
        raise EngineError(
            f"{graph.dynamic_nodes[0]} gives a shape that depends on values, which a Module, a model job and the body "
            "of a loop or a branch cannot plan for. Use a Gluon block or an executor, or multiply by the mask."
        )
    found = infer_shapes(graph, shapes)
    unknown: Sequence[str] = [name for name, node in graph.variables.items() if not is_complete(found.get(Entry(node)))]
    unknown = unknown or [entry.name for entry, shape in found.items() if not is_complete(shape)]
    if unknown:
        listed = ", ".join(map(repr, unknown[:6])) + (f" and {len(unknown) - 6} more" if len(unknown) > 6 else "")
        raise EngineError(f"The shape of {listed} does not follow from the shapes given. Give it as well.")
    return found


def infer_specs(graph: Graph, shapes: Mapping[str, Shape | None], dtypes: Mapping[str, DType]) -> dict[Entry, Spec]:
    found = complete_shapes(graph, shapes)
    return {entry: Spec(found[entry], dtype) for entry, dtype in infer_dtypes(graph, dtypes, FLOAT32, found).items()}
