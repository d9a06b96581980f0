"""Attention: a product, what is done to its scores, a softmax, and a second product.

The products are `batch_dot` or the interleaved operators. The splits and transposes that make heads, and the broadcasts
of masks, are not run: the fused operator reads through them.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

from oarlock_engine.compiler.patterns.arrangement import Arrangement, NotStridedError
from oarlock_engine.compiler.patterns.merging import Merger, is_plain_dropout, is_precision_cast, is_single_precision
from oarlock_engine.compiler.tasks import NodeTask, Slot
from oarlock_engine.ir.arrays import Shape
from oarlock_engine.operators.math.products import BatchDot
from oarlock_engine.operators.math.unary import CastOp, Where
from oarlock_engine.operators.nn.softmax import Softmax
from oarlock_engine.operators.sequence.attention import Blend, Interleaved, Scores
from oarlock_engine.operators.sequence.fused_attention import AXES, Attention, Extents, Packing
from oarlock_engine.operators.shape.broadcasting import Broadcast
from oarlock_engine.operators.shape.rearranging import AxisPermutation
from oarlock_engine.operators.shape.slicing import Split

Move = Callable[[Arrangement], Arrangement]
_PROJECTIONS = ("query", "key", "value")
_FILLS = {"zeros_like": 0.0, "ones_like": 1.0, "_zeros": 0.0, "_ones": 1.0}


class _Source(NamedTuple):
    """An array from which an operand can be read, as (examples and heads, rows, columns)."""

    slot: Slot
    moves: tuple[Move, ...] = ()
    tasks: tuple[NodeTask, ...] = ()
    """Those that lie between the two."""
    scale: float = 1.0

    def arrangement(self) -> Arrangement:
        arrangement = Arrangement.plain(self.slot.spec.shape)
        for move in self.moves:
            arrangement = move(arrangement)
        return arrangement


@dataclasses.dataclass
class _Found:
    parts: list[NodeTask]
    operands: dict[str, _Source]
    shape: Shape
    """Of the scores, as (examples and heads, queries, keys)."""
    settings: dict[str, Any]
    constants: list[NodeTask] = dataclasses.field(default_factory=list)


def merge_attention(merger: Merger, task: NodeTask) -> None:
    if not isinstance(task.op, BatchDot | Scores) or not is_single_precision(*task.inputs):
        return
    if not all(slot.spec.size for slot in (*task.inputs, *task.outputs)):
        return
    *batch, queries, keys = task.outputs[0].spec.shape
    found = _Found([task], _factors(task), (math.prod(batch), queries, keys), {"scale": 1.0})
    if isinstance(task.op, Scores):
        found.settings["scale"] = found.operands["query"].arrangement().shape[2] ** -0.5
    if _follow_scores(merger, found) and _follow_weights(merger, found):
        _merge(merger, found)


def _factors(task: NodeTask) -> dict[str, _Source]:
    op: Any = task.op
    if isinstance(op, Scores):
        query = _interleaved(op, task.inputs[0], 0, op.parts[0])
        return {"query": query, "key": _interleaved(op, task.inputs[-1], op.parts[-1] - 2, op.parts[-1])}
    return {"query": _stacked(task.inputs[0], op.transpose_a), "key": _stacked(task.inputs[1], not op.transpose_b)}


def _stacked(slot: Slot, turned: bool) -> _Source:
    *batch, rows, columns = slot.spec.shape
    order = (0, 2, 1) if turned else (0, 1, 2)
    return _Source(slot, (lambda it: it.reshaped((math.prod(batch), rows, columns)).transposed(order),))


def _interleaved(op: Interleaved, slot: Slot, part: int, parts: int) -> _Source:
    length, batch, features = slot.spec.shape
    shape = (length, batch * op.heads, features // op.heads)
    return _Source(slot, (lambda it: it.reshaped(shape).cut(2, part, parts).transposed((1, 0, 2)),))


def _beside(found: _Found, slot: Slot, rank: int = 3) -> _Source:
    """An operand that is broadcast to the scores in the shape that they now have, or to their rows."""
    shape = found.parts[-1].outputs[0].spec.shape[: None if rank == 3 else -1]
    return _Source(slot, (lambda it: it.broadcast(shape).reshaped(found.shape[:rank]),))


def _only_renames(task: NodeTask) -> bool:
    return is_precision_cast(task) or (task.op.is_view and task.op.differentiable_inputs()[0])


def _scaling(task: NodeTask) -> float | None:
    op: Any = task.op
    if op.name == "_contrib_div_sqrt_dim":
        return task.inputs[0].spec.shape[-1] ** -0.5
    if op.name in ("_mul_scalar", "_div_scalar") and 1e-10 < abs(op.scalar) < 1e10:
        return op.scalar if op.name == "_mul_scalar" else 1 / op.scalar
    return None


def _constant(merger: Merger, slot: Slot, tasks: list[NodeTask]) -> float | None:
    """The one value that the slot is filled with. What made it joins `tasks`."""
    if (task := merger.maker(slot)) is None:
        return None
    tasks.append(task)
    op: Any = task.op
    if op.name in _FILLS:
        return _FILLS[op.name]
    if op.name == "_full":
        return op.value
    if op.name == "_mul_scalar" or isinstance(op, Broadcast) or _only_renames(task):
        value = _constant(merger, task.inputs[0], tasks)
        return None if value is None else value * getattr(op, "scalar", 1)
    return None


def _readers(merger: Merger, found: _Found) -> Iterator[tuple[NodeTask, Slot]]:
    """Each task that alone reads the one before, with the slot that it reads. The caller adds it to the parts."""
    while True:
        slot = found.parts[-1].outputs[0]
        readers = [task for task in merger.readers[slot] if not (task and task.op.name in _FILLS)]
        if len(readers) != 1 or (task := readers[0]) is None or task in merger.replaced or task.inputs.count(slot) > 1:
            return
        if _only_renames(task) and task.inputs[0] is slot:
            found.parts.append(task)
        else:
            yield task, slot


def _other(task: NodeTask, slot: Slot, names: Sequence[str]) -> Slot | None:
    """The second operand, if the task is one of those operators and does not broadcast the slot."""
    fits = task.op.name in names and task.outputs[0].spec.size == slot.spec.size
    return task.inputs[task.inputs[0] is slot] if fits else None


def _follow_scores(merger: Merger, found: _Found) -> bool:
    """As far as the softmax."""
    operands, settings = found.operands, found.settings
    for task, slot in _readers(merger, found):
        op, is_bare = task.op, not operands.keys() & {"bias", "mask"}
        if is_bare and (scale := _scaling(task)):
            settings["scale"] *= scale
        elif is_bare and (bias := _other(task, slot, ("elemwise_add", "broadcast_add"))):
            found.parts.append(task)
            operands["bias"] = _beside(found, bias)
            continue
        elif isinstance(op, Where) and "mask" not in operands and task.inputs[1] is slot:
            settings["fill"] = _constant(merger, task.inputs[2], found.constants)
            if settings["fill"] is None or task.inputs[0].spec.shape != slot.spec.shape:
                return False
            operands["mask"] = _beside(found, task.inputs[0])
        elif isinstance(op, Softmax) and task.inputs[0] is slot and (is_bare or op.temperature in (None, 1)):
            shape = slot.spec.shape
            settings["scale"] /= op.temperature or 1
            if op.use_length:
                operands["lengths"] = _beside(found, task.inputs[1], rank=2)
            found.parts.append(task)
            is_along_keys = op.axis % len(shape) == len(shape) - 1 and shape[-1] == found.shape[2]
            return is_along_keys and len(shape) > 1 and is_single_precision(*task.outputs)
        else:
            return False
        found.parts.append(task)
    return False


def _follow_weights(merger: Merger, found: _Found) -> bool:
    """As far as their product with the values."""
    for task, slot in _readers(merger, found):
        op, shape = task.op, slot.spec.shape
        found.parts.append(task)
        if "gate" not in found.operands and (gate := _other(task, slot, ("elemwise_mul", "broadcast_mul"))):
            found.operands["gate"] = _beside(found, gate)
        elif "dropout" not in found.settings and is_plain_dropout(op):
            found.settings["dropout"] = op
        elif isinstance(op, Blend) and task.inputs[1] is slot:
            found.operands["value"] = _interleaved(op, task.inputs[0], op.parts[0] - 1, op.parts[0])
            return shape == found.shape and task.outputs[0].spec.size > 0
        elif isinstance(op, BatchDot) and task.inputs[0] is slot and not op.transpose_a:
            found.operands["value"] = _stacked(task.inputs[1], op.transpose_b)
            return shape[-2:] == found.shape[1:] and task.outputs[0].spec.size > 0
        else:
            return False
    return False


def _earlier(merger: Merger, role: str, source: _Source) -> _Source | None:
    """The same operand, read from one task further back."""
    if (task := merger.maker(source.slot)) is None or not task.inputs:
        return None
    op, slot, shape, scale = task.op, task.inputs[0], source.slot.spec.shape, None
    move: Move = methodcaller("reshaped", shape)
    zeros: list[NodeTask] = []
    if isinstance(op, AxisPermutation):
        move = methodcaller("transposed", op.order(len(shape)))
    elif isinstance(op, Split) and role in _PROJECTIONS:
        cut = (op.axis % len(slot.spec.shape), task.outputs.index(source.slot), op.num_outputs)
        move = lambda it: it.cut(*cut).reshaped(shape)  # noqa: E731
    elif role not in _PROJECTIONS and (
        isinstance(op, Broadcast) or (op.name == "broadcast_add" and _constant(merger, task.inputs[1], zeros) == 0)
    ):
        move = methodcaller("broadcast", shape)
    else:
        truncates = role == "lengths" and isinstance(op, CastOp) and op.dtype.name in ("int32", "int64")
        scale = _scaling(task) if role in ("query", "key") else None
        if not (truncates or scale or _only_renames(task)):
            return None
    return _Source(slot, (move, *source.moves), (task, *zeros, *source.tasks), source.scale * (scale or 1))


def _sources(merger: Merger, role: str, nearest: _Source) -> list[tuple[_Source, Arrangement]]:
    """All from which an operand can be read, the earliest first."""
    found, source = [], nearest
    with contextlib.suppress(NotStridedError):
        while True:
            if role not in _PROJECTIONS or source.slot.spec.dtype == nearest.slot.spec.dtype:
                found.append((source, source.arrangement()))
            if (earlier := _earlier(merger, role, source)) is None:
                break
            source = earlier
    return found[::-1]


def _results(merger: Merger, last: NodeTask, shape: Shape) -> list[tuple[_Source, Arrangement]]:
    """All that the output can be written to, the latest first. Their moves lead back to it."""
    turned = (shape[1], shape[0], shape[2])
    back: Move = methodcaller("reshaped", shape)
    if isinstance(last.op, Blend):
        back = lambda it: it.reshaped(turned).transposed((1, 0, 2))  # noqa: E731
    found, source = [], _Source(last.outputs[0], (back,))
    with contextlib.suppress(NotStridedError):
        while True:
            found.append((source, source.arrangement()))
            task = merger.only_reader(source.tasks[-1] if source.tasks else last)
            if task is None or task.inputs != [source.slot] or task.outputs[0].spec.dtype != source.slot.spec.dtype:
                break
            before = source.slot.spec.shape
            if isinstance(task.op, AxisPermutation):
                order = task.op.order(len(before))
                back = methodcaller("transposed", [order.index(axis) for axis in range(len(order))])
            elif _only_renames(task):
                back = methodcaller("reshaped", before)
            else:
                break
            source = _Source(task.outputs[0], (back, *source.moves), (*source.tasks, task))
    return found[::-1]


class _Choice(NamedTuple):
    source: _Source
    arrangement: Arrangement
    order: str


def _choose(
    options: dict[str, list[tuple[_Source, Arrangement]]], extents: Extents, splits: bool
) -> dict[str, _Choice] | None:
    """For each operand, the first option that has a stride for each axis. Without `splits`, no split is passed."""
    chosen: dict[str, _Choice] = {}
    for role, sources in options.items():
        letters = AXES[role]
        needs_rows = role in (*_PROJECTIONS, "output") and getattr(extents, letters[-1]) > 1
        for source, arrangement in sources:
            with contextlib.suppress(NotStridedError):
                order = arrangement.reshaped(tuple(getattr(extents, axis) for axis in letters)).order(letters)
                passes_split = any(isinstance(task.op, Split) for task in source.tasks)
                if (splits or not passes_split) and (order.endswith(letters[-1]) or not needs_rows):
                    chosen[role] = _Choice(source, arrangement, order)
                    break
        else:
            return None
    # An input's gradient is written part by part, so each part must be some operand's, and only one's.
    cut = [(choice.source.slot, choice.arrangement) for choice in chosen.values() if choice.arrangement.parts]
    for slot, arrangement in cut:
        assert arrangement.parts is not None
        shares = sorted((each.part, each.parts) for other, each in cut if other is slot)
        if shares != [(part, arrangement.parts) for part in range(arrangement.parts.length)]:
            return None
    return chosen


def _merge(merger: Merger, found: _Found) -> None:
    # A constant may take its shape from the scores, which will not be there.
    inside = {*found.parts, *found.constants}
    if any(not merger.readers[task.outputs[0]] <= inside for task in found.parts[:-1]):
        return
    made = {task.outputs[0] for task in found.parts}
    if any(made.intersection(task.inputs) for task in found.constants) and any(
        not merger.readers[task.outputs[0]] <= inside for task in found.constants
    ):
        return
    if any(found.operands[role].slot.spec.dtype != found.parts[0].inputs[0].spec.dtype for role in _PROJECTIONS):
        return
    options = {role: _sources(merger, role, source) for role, source in found.operands.items()}
    stacks, queries, keys = found.shape
    width, value_width = (options[role][-1][1].shape[2] for role in ("query", "value"))
    options["output"] = _results(merger, found.parts[-1], (stacks, queries, value_width))
    counts = {1} | {axis[-1].length for each in options.values() for _, it in each if (axis := it.axes[0])}
    ways = [Extents(stacks // heads, heads, queries, keys, width, value_width) for heads in sorted(counts)]
    fits = [(way, chosen) for way in ways if (chosen := _choose(options, way, True) or _choose(options, way, False))]
    if not fits:
        return
    extents, chosen = max(fits, key=lambda fit: sum(len(choice.source.tasks) for choice in fit[1].values()))
    output, settings = chosen.pop("output"), dict(found.settings)
    inputs: list[Slot] = []
    cut: dict[Slot, int] = {}
    for role in filter(chosen.__contains__, AXES):
        source, arrangement, order = chosen[role]
        at = cut.setdefault(source.slot, len(inputs)) if arrangement.parts else len(inputs)
        inputs[at : at + 1] = [source.slot]
        settings[role] = Packing(at, order, arrangement.part, arrangement.parts.length if arrangement.parts else 1)
        settings["scale"] *= source.scale
    bypassed = [*found.constants, *(task for choice in chosen.values() for task in choice.source.tasks)]
    op = Attention(extents=extents, output=Packing(0, output.order), **settings)
    merger.merge([*found.parts, *output.source.tasks], op, inputs, bypassed)
