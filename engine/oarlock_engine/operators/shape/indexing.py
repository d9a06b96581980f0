"""Operators that select or place elements by index. Each says what an index out of range does, since CuPy wraps it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from oarlock_engine.ir.arrays import FLOAT32, UNKNOWN, Array, DType, Shape, widened
from oarlock_engine.ir.operator import Arrays, Call, IndexRange, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import scattered
from oarlock_engine.operators.nn.labels import as_indices, check_indices
from oarlock_engine.support.errors import EngineError


def _in_range(xp: Any, values: Array, size: int, mode: str = "clip") -> Array:
    return as_indices(values) % size if mode == "wrap" else xp.clip(as_indices(values), 0, size - 1)


def _take_gradient(xp: Any, grad: Array, indices: Array, shape: Shape, axis: int) -> Array:
    """The gradient of an array of `shape`, from which `indices` were taken along `axis`."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    slices = grad.reshape(before, indices.size, after).swapaxes(0, 1).reshape(indices.size, before * after)
    return scattered(xp, shape[axis], indices.ravel(), slices).reshape(shape[axis], before, after).swapaxes(0, 1)


@register("Embedding")
class EmbeddingOp(Operator):
    """The row of `weight` for each index in `data`. An index out of range takes the nearest row."""

    input_dim: int
    output_dim: int
    dtype: DType = FLOAT32
    sparse_grad: bool = False

    inputs = ("data", "weight")
    no_gradient = any_dtype = ("data",)
    scatters = True
    reads = ("grad", "data")

    def __post_init__(self) -> None:
        if min(self.input_dim, self.output_dim) < 1:
            raise EngineError(f"input_dim={self.input_dim} and output_dim={self.output_dim} must both be positive.")

    @property
    def makes_sparse(self) -> bool:
        return self.sparse_grad

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], (self.input_dim, self.output_dim)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(*shapes[0], self.output_dim)]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return [dtypes[0], self.dtype if dtypes[1] is None else dtypes[1]]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        return {0: IndexRange(self.input_dim)}

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[1].take(_in_range(call.xp, inputs[0], self.input_dim), axis=0)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        rows = _in_range(call.xp, inputs[0], self.input_dim)
        return [None, _take_gradient(call.xp, grads[0], rows, call.inputs[1].shape, 0)]


@register("take")
class Take(Operator):
    """The slices of `a` along an axis that `indices` name. One out of range is clipped, wrapped or refused."""

    axis: int = 0
    mode: Literal["clip", "raise", "wrap"] = "clip"

    inputs = ("a", "indices")
    no_gradient = any_dtype = ("indices",)
    scatters = True
    reads = ("grad", "indices")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        source, indices = shapes
        axis = normalize_axis(self.axis, len(source))
        return [(*source[:axis], *indices, *source[axis + 1 :])]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        return {1: IndexRange(shapes[0][self.axis])} if self.mode == "raise" else {}

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        source, indices = inputs
        if self.mode == "raise":
            check_indices(call, self.name, indices, source.shape[self.axis], "index")
        return [source.take(_in_range(call.xp, indices, source.shape[self.axis], self.mode), axis=self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        shape = call.inputs[0].shape
        indices = _in_range(call.xp, inputs[1], shape[self.axis], self.mode)
        return [_take_gradient(call.xp, grads[0], indices, shape, self.axis % len(shape))]


@register("_contrib_boolean_mask")
class BooleanMask(Operator):
    """The slices along `axis` at which `index` is not zero. It waits for the device, to learn how many there are."""

    axis: int = 0

    inputs = ("data", "index")
    no_gradient = any_dtype = ("index",)
    has_dynamic_shape = True

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        return shapes if data is None else [data, (data[normalize_axis(self.axis, len(data))],)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        axis = normalize_axis(self.axis, len(shapes[0]))
        return [(*shapes[0][:axis], UNKNOWN, *shapes[0][axis + 1 :])]


@register("batch_take")
class BatchTake(Operator):
    """`a[i, indices[i]]` for each row i. An index out of range is clipped."""

    inputs = ("a", "indices")
    no_gradient = any_dtype = ("indices",)
    reads = ("grad", "indices")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        source, indices = shapes
        if len(source) < 2 or math.prod(source[:-1]) != math.prod(indices):
            raise EngineError(f"there must be one index for each row, but a is {source} and indices is {indices}.")
        return [indices]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (source, indices) = call.xp, inputs
        columns = _in_range(xp, indices, source.shape[-1]).reshape(*source.shape[:-1], 1)
        return [xp.take_along_axis(source, columns, source.ndim - 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, width = call.xp, call.inputs[0].shape[-1]
        return [xp.where(_in_range(xp, inputs[1], width)[..., None] == xp.arange(width), grads[0][..., None], 0)]


@register("pick", "choose_element_0index")
class Pick(Operator):
    """One element along an axis for each position on the other axes. An index out of range is clipped or wrapped."""

    axis: int = -1
    keepdims: bool = False
    mode: Literal["clip", "wrap"] = "clip"

    inputs = ("data", "index")
    no_gradient = any_dtype = ("index",)
    reads = ("grad", "index")

    def _picked_shape(self, data: Shape, keepdims: bool) -> Shape:
        axis = normalize_axis(self.axis, len(data))
        return self.lifted((*data[:axis], *((1,) if keepdims else ()), *data[axis + 1 :]))

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, index = shapes
        if data is None or index == self._picked_shape(data, True):
            return shapes
        return [data, self._picked_shape(data, False)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self._picked_shape(shapes[0], self.keepdims)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.take_along_axis(inputs[0], self.chosen(call, inputs[1]), self.axis % inputs[0].ndim)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        shape, chosen = call.inputs[0].shape, self.chosen(call, inputs[1])
        spread = call.xp.zeros(shape, grads[0].dtype)
        call.xp.put_along_axis(spread, chosen, grads[0].reshape(chosen.shape), self.axis % len(shape))
        return [spread]

    def chosen(self, call: Call, index: Array) -> Array:
        shape = call.inputs[0].shape
        return _in_range(call.xp, index, shape[self.axis], self.mode).reshape(self._picked_shape(shape, True))


@register("one_hot")
class OneHot(Operator):
    """A new last axis that holds `on_value` at each index, and `off_value` elsewhere or if it is out of range."""

    depth: int
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: DType = FLOAT32

    inputs = any_dtype = ("indices",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.depth < 0:
            raise EngineError(f"depth={self.depth} must not be negative.")
        return [(*shapes[0], self.depth)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        is_hot = as_indices(inputs[0])[..., None] == call.xp.arange(self.depth)
        on, off = (call.xp.full((), value).astype(widened(self.dtype)) for value in (self.on_value, self.off_value))
        return [call.xp.where(is_hot, on, off)]


def _gathered_shape(source: Shape, indices: Shape) -> Shape:
    if len(indices) < 2 or indices[0] > len(source):
        raise EngineError(
            f"indices must have a row for each leading axis of {source} that it addresses, and so 2 or more "
            f"dimensions, but its shape is {indices}."
        )
    return (*indices[1:], *source[indices[0] :])


def _coordinates(call: Call, indices: Array, shape: Shape) -> tuple[Array, ...]:
    """An index array for each leading axis. Negative ones count from the end. Any beyond that is refused."""
    coordinates = []
    for axis, length in enumerate(shape[: len(indices)]):
        row = as_indices(indices[axis])
        row = call.xp.where((row < 0) & (row >= -length), row + length, row)
        check_indices(call, "gather_nd or scatter_nd", row, length, f"on axis {axis}, index")
        coordinates.append(call.xp.clip(row, 0, length - 1))
    return tuple(coordinates)


@register("gather_nd")
class GatherNd(Operator):
    """`data[indices[0], indices[1], ...]`."""

    inputs = ("data", "indices")
    # Published detection code passes an axis, which MXNet takes no notice of.
    hints = ("axis",)
    no_gradient = any_dtype = ("indices",)
    scatters = True
    reads = ("grad", "indices")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [_gathered_shape(*shapes)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0][_coordinates(call, inputs[1], inputs[0].shape)]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_summed_at(call, grads[0], inputs[1], call.inputs[0].shape)]


def _summed_at(call: Call, values: Array, indices: Array, shape: Shape) -> Array:
    rank = len(indices)
    coordinates = enumerate(_coordinates(call, indices, shape))
    rows = call.xp.asarray(sum(row * math.prod(shape[axis + 1 : rank]) for axis, row in coordinates))
    return _take_gradient(call.xp, values, rows, (math.prod(shape[:rank]), *shape[rank:]), 0)


@register("scatter_nd")
class ScatterNd(Operator):
    """Zeros of `shape`, with the data at `[indices[0], indices[1], ...]`. Where indices repeat, any one value wins."""

    shape: Shape

    inputs = ("data", "indices")
    no_gradient = any_dtype = ("indices",)
    reads = ("grad", "indices")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, indices = shapes
        if data != (wanted := _gathered_shape(self.shape, indices)):
            raise EngineError(f"indices {indices} into {self.shape} call for data of shape {wanted}, not {data}.")
        return [self.shape]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        output = call.xp.zeros(self.shape, inputs[0].dtype)
        output[_coordinates(call, inputs[1], self.shape)] = inputs[0]
        return [output]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0][_coordinates(call, inputs[1], self.shape)]]


@register("_backward_gather_nd")
class ScatterAdd(ScatterNd):
    """As `scatter_nd`, but where indices repeat their values are summed."""

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_summed_at(call, inputs[0], inputs[1], self.shape)]


@register("_scatter_set_nd")
class ScatterSet(Operator):
    """`lhs`, whose shape is `shape`, with `rhs` at `[indices[0], indices[1], ...]`."""

    shape: Shape

    inputs = ("lhs", "rhs", "indices")
    no_gradient = any_dtype = ("indices",)
    reads = ("grad", "indices")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        indices = shapes[2]
        return [self.shape, None if indices is None else _gathered_shape(self.shape, indices), indices]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self.shape]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        output = inputs[0].copy()
        output[_coordinates(call, inputs[2], self.shape)] = inputs[1]
        return [output]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        chosen, rest = _coordinates(call, inputs[2], self.shape), grads[0].copy()
        rest[chosen] = 0
        return [rest, grads[0][chosen]]
