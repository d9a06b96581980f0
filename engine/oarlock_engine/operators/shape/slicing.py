"""Operators that cut arrays apart and join them."""

import itertools
from collections.abc import Sequence

from oarlock_engine.ir.arrays import UNKNOWN, Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.support.errors import EngineError

Window = tuple[slice, ...]


def window_along(axis: int, start: int | None, stop: int | None) -> Window:
    """The index that cuts one axis, which must not be negative, and leaves the others whole."""
    return (*[slice(None)] * axis, slice(start, stop))


def _partly_cut(shape: Shape, window: Window) -> Shape:
    """A length that is unknown stays so, since a slice stops where its axis does."""
    lengths = (length if length == UNKNOWN else len(range(length)[part]) for part, length in zip(window, shape))
    return (*lengths, *shape[len(window) :])


class Windowed(Operator):
    """An operator whose output is a window on its first input."""

    reads = ("grad",)
    keeps_layout = True

    def window(self, shapes: Shapes) -> Window:
        """A slice for each leading axis."""
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        window, shape = self.window(shapes), shapes[0]
        lengths = [len(range(length)[part]) for part, length in zip(window, shape)]
        if 0 in lengths and not self.has_numpy_shapes:
            axis = lengths.index(0)
            raise EngineError(f"{window[axis].start}:{window[axis].stop} selects nothing on axis {axis} of {shape}.")
        return [(*lengths, *shape[len(window) :])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0][self.window([spec.shape for spec in call.inputs])]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        gradient = call.xp.zeros(call.inputs[0].shape, grads[0].dtype)
        gradient[self.window([spec.shape for spec in call.inputs])] = grads[0]
        return [gradient]


@register("slice", "crop")
class Slice(Windowed):
    """`data[begin[0]:end[0]:step[0], ...]`."""

    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    step: tuple[int | None, ...] = ()

    precision = "follows"

    def partial_outputs(self, shapes: Shapes) -> Shapes:
        return [_partly_cut(shapes[0], self.window(shapes))]

    def window(self, shapes: Shapes) -> Window:
        step = self.step or (None,) * len(self.begin)
        if not len(self.begin) == len(self.end) == len(step) <= len(shapes[0]):
            raise EngineError(
                f"begin={self.begin}, end={self.end} and any step must have one length, "
                f"and no more items than the data {shapes[0]} has axes."
            )
        if 0 in step:
            raise EngineError(f"step={step} must not hold 0.")
        return tuple(map(slice, self.begin, self.end, step))


@register("_slice_assign", "_crop_assign")
class SliceAssign(Slice):
    """`lhs`, with `rhs` in the place of that slice of it."""

    inputs = ("lhs", "rhs")
    keeps_layout = False
    precision = "given"

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return shapes if shapes[0] is None else [shapes[0], *super().output_shapes([shapes[0]])]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]

    partial_outputs = output_shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_replaced(inputs[0], self.window([inputs[0].shape]), inputs[1])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        window = self.window([grads[0].shape])
        return [_replaced(grads[0], window, 0), grads[0][window]]


@register("_slice_assign_scalar", "_crop_assign_scalar")
class SliceFill(Slice):
    """The data, with `scalar` all over that slice of it."""

    scalar: float = 0.0

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.window(shapes)
        return shapes

    partial_outputs = output_shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_replaced(inputs[0], self.window([inputs[0].shape]), self.scalar)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_replaced(grads[0], self.window([grads[0].shape]), 0)]


def _replaced(array: Array, window: Window, values: Array | float) -> Array:
    copy = array.copy()
    copy[window] = values
    return copy


@register("slice_axis")
class SliceAxis(Windowed):
    """`begin:end` along one axis."""

    axis: int
    begin: int
    end: int | None

    precision = "follows"

    def partial_outputs(self, shapes: Shapes) -> Shapes:
        return [_partly_cut(shapes[0], window_along(normalize_axis(self.axis, len(shapes[0])), self.begin, self.end))]

    def window(self, shapes: Shapes) -> Window:
        shape = shapes[0]
        axis = normalize_axis(self.axis, len(shape))
        if self.begin < -shape[axis] or (self.end or 0) > shape[axis]:
            raise EngineError(f"{self.begin}:{self.end} reaches outside axis {axis} of {shape}.")
        return window_along(axis, self.begin, self.end)


@register("slice_like")
class SliceLike(Windowed):
    """The leading corner of the data, as long as `shape_like` on the given axes, or on all."""

    axes: Shape = ()

    inputs = ("data", "shape_like")
    no_gradient = any_dtype = ("shape_like",)

    def window(self, shapes: Shapes) -> Window:
        data, like = shapes
        if not self.axes and len(data) != len(like):
            raise EngineError(f"without axes, data {data} and shape_like {like} must have as many dimensions.")
        axes = [normalize_axis(axis, len(data)) for axis in self.axes or range(len(data))]
        for axis in axes:
            if axis >= len(like) or like[axis] > data[axis]:
                raise EngineError(f"on axis {axis}, shape_like {like} must have a length that fits in data {data}.")
        return tuple(slice(like[axis] if axis in axes else None) for axis in range(len(data)))


@register("SliceChannel", "split")
class Split(Operator):
    """The data cut into `num_outputs` equal parts along an axis."""

    num_outputs: int
    axis: int = 1
    squeeze_axis: bool = False

    reads = ("grad",)
    keeps_layout = True
    precision = "follows"

    def __post_init__(self) -> None:
        if self.num_outputs < 1:
            raise EngineError(f"num_outputs={self.num_outputs} must be positive.")

    def output_names(self) -> Sequence[str]:
        return [f"output{index}" for index in range(self.num_outputs)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape = shapes[0]
        axis = normalize_axis(self.axis, len(shape))
        length, rest = divmod(shape[axis], self.num_outputs)
        if rest:
            raise EngineError(f"axis {axis} of {shape} does not divide into {self.num_outputs} equal parts.")
        if self.squeeze_axis and length != 1:
            raise EngineError(f"squeeze_axis needs parts of length 1, but axis {axis} of {shape} gives {length}.")
        kept = () if self.squeeze_axis else (length,)
        return [(*shape[:axis], *kept, *shape[axis + 1 :])] * self.num_outputs

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return call.xp.split(inputs[0], self.num_outputs, self.axis % inputs[0].ndim)

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        join = call.xp.stack if self.squeeze_axis else call.xp.concatenate
        return [join(grads, self.axis % len(call.inputs[0].shape))]


@register("_split_v2")
class SplitAt(Operator):
    """The data cut along an axis into `sections` equal parts, or into parts that start at `indices`."""

    indices: Shape
    axis: int = 1
    squeeze_axis: bool = False
    sections: int = 0

    reads = ("grad",)
    keeps_layout = True

    def __post_init__(self) -> None:
        if self.sections < 0 or not (self.sections or self.indices):
            raise EngineError("it needs a positive number of sections, or indices.")

    def output_names(self) -> Sequence[str]:
        count = self.sections or len(self.indices)
        return [f"output{index}" for index in range(count)] if count > 1 else ["output"]

    def _parts(self, shape: Shape) -> tuple[int, list[tuple[int, int]]]:
        axis = normalize_axis(self.axis, len(shape))
        if self.sections and shape[axis] % self.sections:
            raise EngineError(f"axis {axis} of {shape} does not divide into {self.sections} equal parts.")
        starts = range(0, shape[axis], shape[axis] // self.sections) if self.sections else self.indices
        parts = list(itertools.pairwise([*starts, shape[axis]]))
        if any(not 0 <= start < stop for start, stop in parts):
            raise EngineError(f"indices={self.indices} must rise, and lie inside axis {axis} of {shape}.")
        if self.squeeze_axis and any(stop - start != 1 for start, stop in parts):
            raise EngineError(f"squeeze_axis needs parts of length 1, but they run over {parts}.")
        return axis, parts

    def output_shapes(self, shapes: Shapes) -> Shapes:
        axis, parts = self._parts(shapes[0])
        lengths = [() if self.squeeze_axis else (stop - start,) for start, stop in parts]
        return [shapes[0][:axis] + length + shapes[0][axis + 1 :] for length in lengths]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        axis, parts = self._parts(inputs[0].shape)
        return [inputs[0][window_along(axis, *part)] for part in parts]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        gradient = call.xp.zeros(call.inputs[0].shape, grads[0].dtype)
        axis, parts = self._parts(gradient.shape)
        for part, grad in zip(parts, grads):
            target = gradient[window_along(axis, *part)]
            target[...] = grad.reshape(target.shape)
        return [gradient]


def _require_inputs(num_args: int) -> None:
    if num_args < 1:
        raise EngineError("it needs at least one input.")


@register("Concat", "concat")
class Concat(Operator):
    """The inputs joined along the axis `dim`."""

    num_args: int
    dim: int = 1

    variadic = True
    reads = ("grad",)
    keeps_layout = True
    precision = "follows"

    def __post_init__(self) -> None:
        _require_inputs(self.num_args)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        first = shapes[0]
        axis = normalize_axis(self.dim, len(first))
        before, after = first[:axis], first[axis + 1 :]
        if any((len(shape), shape[:axis], shape[axis + 1 :]) != (len(first), before, after) for shape in shapes):
            raise EngineError(f"its inputs may differ only on axis {axis}, but they are {', '.join(map(str, shapes))}.")
        return [(*before, sum(shape[axis] for shape in shapes), *after)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.concatenate(inputs, self.dim)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        axis = self.dim % grads[0].ndim
        edges = itertools.accumulate((spec.shape[axis] for spec in call.inputs), initial=0)
        return [grads[0][window_along(axis, start, stop)] for start, stop in itertools.pairwise(edges)]


@register("stack")
class Stack(Operator):
    """The inputs joined along a new axis."""

    num_args: int
    axis: int = 0

    variadic = True
    reads = ("grad",)
    precision = "follows"

    def __post_init__(self) -> None:
        _require_inputs(self.num_args)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = super().output_shapes(shapes)
        axis = normalize_axis(self.axis, len(shape) + 1)
        return [(*shape[:axis], len(shapes), *shape[axis:])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.stack(inputs, self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return call.xp.split(grads[0], self.num_args, self.axis % grads[0].ndim)
