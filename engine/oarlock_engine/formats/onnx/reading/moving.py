"""ONNX's operators that make, rearrange, choose and place elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.formats.onnx.reading import shapes
from oarlock_engine.formats.onnx.reading.registry import Seen, reads, unsupported
from oarlock_engine.formats.onnx.reading.shapes import example, is_free
from oarlock_engine.formats.onnx.reading.tensors import Tensor, arange, binary, building, concatenate, op, ops, where
from oarlock_engine.ir.arrays import FLOAT32, INT64, integer_bounds, is_float
from oarlock_engine.ir.recording.lengths import same
from oarlock_engine.ir.uses import origin

Numbers = Any
_ENDLESS = 2**31 - 1
_COMBINED = {"add": ("sum", "add"), "mul": ("prod", "mul"), "max": ("max", "maximum"), "min": ("min", "minimum")}


def _listed(numbers: Sequence[Any]) -> np.ndarray:
    return np.fromiter(numbers, object, len(numbers))


@reads("Identity")
def _identity(node: Seen, x: Tensor) -> Tensor:
    return x


@reads("Shape")
def _shape(node: Seen, x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.of(_listed(x.shape[start:end]), INT64)


@reads("Size")
def _size(node: Seen, x: Tensor) -> Tensor:
    return Tensor.of(x.size, INT64)


@reads("Constant")
def _constant(node: Seen, **given: Any) -> Tensor:
    ((name, value),) = given.items()
    if name.startswith(("sparse", "value_string")):
        raise unsupported(name)
    return Tensor.of(value, {"float": FLOAT32, "int": INT64}.get(name.removeprefix("value_").removesuffix("s")))


@reads("ConstantOfShape", known=(0,))
def _filled(node: Seen, shape: Numbers, value: Any = None) -> Tensor:
    return Tensor.of(np.float32(0) if value is None else value.reshape(())).broadcast(shape)


@reads("Range", known=(0, 1, 2))
def _range(node: Seen, start: Numbers, limit: Numbers, delta: Numbers, dtype: Any, stash_type: Any = None) -> Tensor:
    span, step = shapes.combined("-", limit[0], start[0]), delta[0]
    count = shapes.called("ceil", shapes.combined("/", span, step)) if is_float(dtype) else -(-span // step)
    if not any(map(is_free, (*start, *limit, *delta))):
        return Tensor.of(start[0] + np.arange(count) * step, dtype)
    counts = arange(count, dtype)
    counts = counts if step == 1 else counts * Tensor.of(step, dtype)
    return counts if not is_free(start[0]) and start[0] == 0 else counts + Tensor.of(start[0], dtype)


@reads("EyeLike")
def _eye(node: Seen, x: Tensor, k: int = 0, dtype: Any = None) -> Tensor:
    return binary("equal", _diagonals(x), k).astype(dtype or x.dtype)


def _diagonals(x: Tensor) -> Tensor:
    return arange(x.shape[-1]).along(1, 2) - arange(x.shape[-2]).along(0, 2)


@reads("Trilu")
def _triangle(node: Seen, x: Tensor, k: Any = None, upper: int = 1) -> Tensor:
    offsets = _diagonals(x) if k is None else _diagonals(x) - k
    return where(offsets >= 0 if upper else offsets <= 0, x, 0)


@reads("Reshape", known=(1,))
def _reshape(node: Seen, x: Tensor, shape: Numbers, allowzero: int = 0) -> Tensor:
    shape = [x.shape[axis] if not allowzero and not is_free(n) and n == 0 else n for axis, n in enumerate(shape)]
    return x.reshape(_for_any_batch(x.shape, shape))


def _for_any_batch(old: Sequence[Any], new: list[Any]) -> list[Any]:
    """A model that was exported at one batch size has that size written into its shapes."""
    batch = building.get().batch
    axis = next((axis for axis, length in enumerate(old) if is_free(length)), len(new))
    if batch is None or any(map(is_free, new)) or axis >= len(new) or list(old[:axis]) != new[:axis]:
        return new
    # A batch that is not outermost may have been merged with the axis before it, or with the one after.
    is_outermost = not axis and (same(old[0], batch) or new[0] == batch)
    if new[axis] > 0 and new[axis] % batch.example == 0 and (is_outermost or new[axis] == old[axis] == batch):
        new[axis] = new[axis] // batch.example * batch
    return new


@reads("Flatten")
def _flatten(node: Seen, x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@reads("Squeeze", known=(1,))
def _squeeze(node: Seen, x: Tensor, given: Numbers = None, axes: Numbers = None) -> Tensor:
    ones = [axis for axis, length in enumerate(x.shape) if length == 1 and not is_free(length)]
    dropped = {axis % x.rank for axis in given or axes or ones}
    return x.reshape([length for axis, length in enumerate(x.shape) if axis not in dropped])


@reads("Unsqueeze", known=(1,))
def _unsqueeze(node: Seen, x: Tensor, given: Numbers = None, axes: Numbers = None) -> Tensor:
    shape, rank = list(x.shape), x.rank + len(given or axes)
    for axis in sorted(axis % rank for axis in given or axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


@reads("Transpose")
def _transpose(node: Seen, x: Tensor, perm: Numbers = None) -> Tensor:
    return x.transpose(perm or range(x.rank)[::-1])


@reads("Expand", known=(1,))
def _expand(node: Seen, x: Tensor, shape: Numbers) -> Tensor:
    return x.broadcast(shape)


@reads("Tile", known=(1,))
def _tile(node: Seen, x: Tensor, repeats: Numbers) -> Tensor:
    apart = x.reshape([each for length in x.shape for each in (1, length)])
    tiles = apart.broadcast([each for pair in zip(repeats, x.shape) for each in pair])
    return tiles.reshape([count * length for count, length in zip(repeats, x.shape)])


@reads("Concat")
def _concat(node: Seen, *parts: Tensor, axis: int) -> Tensor:
    if all(part.known is not None for part in parts):
        return Tensor.of(np.concatenate([part.known for part in parts], axis), parts[0].dtype)
    # A class token that was repeated for the one batch size of an export.
    batch = building.get().batch if axis % parts[0].rank else None
    grown = [p.broadcast((batch, *p.shape[1:])) if batch and p.shape[0] == batch == 1 else p for p in parts]
    return concatenate(grown, axis)


@reads("Split", known=(1,))
def _split(
    node: Seen, x: Tensor, given: Numbers = None, axis: int = 0, split: Numbers = None, num_outputs: int = 0
) -> Any:
    length, count = x.shape[axis], node.outputs
    most = -(-length // count)
    sizes = given or split or [*[most] * (count - 1), length - most * (count - 1)]
    if x.known is None and all(same(size, sizes[0]) for size in sizes):
        return ops("SliceChannel", x, num_outputs=count, axis=axis % x.rank)
    return [x.cut(axis, *bounds) for bounds in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@reads("Slice", known=(1, 2, 3, 4))
def _slice(node: Seen, x: Tensor, *given: Numbers, **named: Numbers) -> Tensor:
    starts, ends, axes, steps = list[Any](
        [*(given or (named["starts"], named["ends"], named.get("axes"))), None, None]
    )[:4]
    for start, end, axis, step in zip(starts, ends, axes or range(x.rank), steps or [1] * x.rank):
        start, end = (
            None if abs(example(bound)) >= _ENDLESS and (bound > 0) == is_last else bound
            for bound, is_last in ((start, step < 0), (end, step > 0))
        )
        x = x.cut(axis, start, end, step)
    return x


@reads("Gather")
def _gather(node: Seen, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if x.known is not None and indices.is_constant:
        return Tensor.of(x.known.take(indices.known.ravel(), axis), x.dtype).reshape(
            x.shape[:axis] + indices.shape + x.shape[axis % x.rank + 1 :]
        )
    if not indices.rank and (at := indices.number) is not None:
        return _squeeze(node, x.cut(axis, at, at + 1 or None), [axis])
    if x.rank == 2 and axis == 0 and indices.rank and is_float(x.dtype) and not any(map(is_free, x.shape)):
        is_given = indices.known is None and origin(indices.entry).node.op is None
        rows = indices if is_given else _from_start(indices, x.shape[0])
        return op("Embedding", rows, x, input_dim=x.shape[0], output_dim=x.shape[1], dtype=x.dtype)
    return x.take(indices, axis, "wrap")


def _from_start(indices: Tensor, length: Any) -> Tensor:
    return indices.astype(INT64) % length


def _flat_places(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """In `x`, of the elements that the indices choose along an axis."""
    places = _from_start(indices, x.shape[axis]) * math.prod(x.shape[axis % x.rank + 1 :])
    for other in set(range(x.rank)) - {axis % x.rank}:
        places = places + arange(indices.shape[other]).along(other, x.rank) * math.prod(x.shape[other + 1 :])
    return places


def _rows_at(x: Tensor, indices: Tensor, batches: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with a row for each place that the indices' last axis can name, and the rows that they do."""
    depth, shape = batches + int(indices.shape[-1]), indices.shape[:-1]
    rows = arange(math.prod(shape[:batches])).reshape(shape[:batches] + (1,) * (len(shape) - batches))
    for at, length in enumerate(x.shape[batches:depth]):
        rows = rows * length + _from_start(indices.cut(-1, at, at + 1).reshape(shape), length)
    return x.reshape((math.prod(x.shape[:depth]), *x.shape[depth:])), rows


@reads("GatherElements")
def _gather_elements(node: Seen, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.reshape([-1]).take(_flat_places(x, indices, axis), 0)


@reads("GatherND")
def _gather_rows(node: Seen, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    table, rows = _rows_at(x, indices, batch_dims)
    return table.take(rows, 0)


def _placed(table: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    rows, updates = rows.reshape([-1]), updates.reshape((rows.size, *table.shape[1:]))
    if reduction == "none":
        return op("_contrib_index_copy", table, rows, updates)
    if reduction == "mean":
        sides = (table, updates), [Tensor.of(1, table.dtype).broadcast(each.shape) for each in (table, updates)]
        sums, counts = (_placed(start, rows, terms, "add") for start, terms in sides)
        return (sums if is_float(sums.dtype) else sums - sums % counts) / counts
    if reduction == "add" and not any(map(is_free, table.shape)):
        return table + op("_backward_gather_nd", updates, rows.with_rank(2), shape=table.shape)
    lowest, highest = (-math.inf, math.inf) if is_float(table.dtype) else integer_bounds(table.dtype)
    is_own = binary("equal", arange(table.shape[0]).along(0, table.rank + 1), rows.along(1, table.rank + 1))
    terms = where(is_own, updates, {"add": 0, "mul": 1, "max": lowest, "min": highest}[reduction])
    return binary(_COMBINED[reduction][1], table, terms.reduced(_COMBINED[reduction][0], [1]))


@reads("ScatterElements", "Scatter")
def _scatter_elements(
    node: Seen, x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _placed(x.reshape([-1]), _flat_places(x, indices, axis), updates, reduction).reshape(x.shape)


@reads("ScatterND")
def _scatter_rows(node: Seen, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return _placed(*_rows_at(x, indices), updates, reduction).reshape(x.shape)


@reads("OneHot", known=(1,))
def _one_hot(node: Seen, indices: Tensor, depth: Numbers, values: Tensor, axis: int = -1) -> Tensor:
    count, places = shapes.called("int", depth[0]), _unsqueeze(node, indices.astype(INT64), [axis])
    is_hot = binary("equal", places + (places < 0) * count, arange(count).along(axis, places.rank))
    return where(is_hot, values.cut(0, 1, 2).reshape(()), values.cut(0, 0, 1).reshape(()))


@reads("Pad", known=(1, 3))
def _pad(node: Seen, x: Tensor, given: Numbers = None, fill: Any = None, axes: Numbers = None, **named: Any) -> Tensor:
    widths, listed = dict.fromkeys(range(x.rank), (0, 0)), given or named["pads"]
    widths |= dict(zip((axis % x.rank for axis in axes or range(x.rank)), zip(listed, listed[len(listed) // 2 :])))
    fill = Tensor.of(named.get("value", 0), x.dtype) if fill is None or not fill.size else fill.reshape(())
    return padded(x, list(widths.values()), fill, named.get("mode", "constant"))


def padded(x: Tensor, widths: Sequence[tuple[Any, Any]], fill: Tensor, mode: str = "constant") -> Tensor:
    flat = tuple(itertools.chain(*widths))
    if not any(map(is_free, flat)) and min(flat) >= 0 and fill.number is not None and mode != "wrap":
        if not any(flat):
            return x
        if mode != "reflect" or all(max(pair) < length for pair, length in zip(widths, x.shape)):
            return op("Pad", x, mode=mode, pad_width=flat, constant_value=fill.number)
    for axis, ((before, after), length) in enumerate(zip(widths, x.shape)):
        if same(before, 0) and same(after, 0):
            continue
        places = arange(before + length + after) - before
        if mode == "reflect":
            places = (length - 1) - abs(places % shapes.larger(2 * length - 2, 1) - (length - 1))
        x = x.take(places, axis, "wrap" if mode == "wrap" else "clip")
        x = where(((places >= 0) * (places < length)).along(axis, x.rank), x, fill) if mode == "constant" else x
    return x


@reads("DepthToSpace")
def _to_space(node: Seen, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, _, height, width), side = x.shape, blocksize
    if mode == "DCR":
        return op("depth_to_space", x, block_size=side)
    blocks = x.reshape([batch, -1, side, side, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, -1, height * side, width * side])


@reads("SpaceToDepth")
def _to_depth(node: Seen, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), side = x.shape, blocksize
    if mode == "DCR":
        return op("space_to_depth", x, block_size=side)
    blocks = x.reshape([batch, channels, height // side, side, width // side, side]).transpose([0, 1, 3, 5, 2, 4])
    return blocks.reshape([batch, -1, height // side, width // side])


@reads("ReverseSequence")
def _reverse(node: Seen, x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return op("SequenceReverse", x, lengths, use_sequence_length=True, axis=time_axis)
