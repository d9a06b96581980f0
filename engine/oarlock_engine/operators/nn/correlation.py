"""Comparing the patches of two images, as optical flow networks do."""

import itertools
from collections.abc import Iterator
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import average
from oarlock_engine.operators.nn.windows import Windows
from oarlock_engine.support.errors import EngineError


@register("Correlation")
class Correlation(Operator):
    """A channel for each displacement of `data2`: each patch's mean product with `data1`, or mean distance from it."""

    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    pad_size: int = 0
    is_multiply: bool = True

    inputs = ("data1", "data2")
    reads = ("grad", "inputs")

    def __post_init__(self) -> None:
        if self.kernel_size % 2 == 0:
            raise EngineError(f"kernel_size={self.kernel_size} must be odd.")
        if min(self.stride1, self.stride2) < 1 or min(self.max_displacement, self.pad_size) < 0:
            raise EngineError("the strides must be positive, and max_displacement and pad_size cannot be negative.")

    def _windows(self, shape: Shape) -> Windows:
        lengths = tuple(n + 2 * (self.pad_size - self.max_displacement) for n in shape[2:])
        return Windows.over(lengths, (self.kernel_size,) * 2, (self.stride1,) * 2, (), ())

    def _shifts(self) -> Iterator[Shape]:
        reach = self.max_displacement // self.stride2 * self.stride2
        return itertools.product(range(-reach, reach + 1, self.stride2), repeat=2)

    def _region(self, windows: Windows, shift: Shape = (0, 0)) -> tuple[Any, ...]:
        starts = [self.max_displacement + offset for offset in shift]
        return (..., *(slice(start, start + n) for start, n in zip(starts, windows.lengths)))

    def _padded(self, xp: Any, inputs: Arrays) -> Arrays:
        return [xp.pad(image, [(0, 0), (0, 0), *[(self.pad_size,) * 2] * 2]) for image in inputs]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = super().output_shapes(shapes)
        require_rank(shape, 4)
        return [(shape[0], len(list(self._shifts())), *self._windows(shape).counts)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, windows, (first, second) = call.xp, self._windows(inputs[0].shape), self._padded(call.xp, inputs)
        fixed = first[self._region(windows)]

        def compared(moved: Array) -> Array:
            return average(fixed * moved if self.is_multiply else xp.abs(fixed - moved), 1)

        pixels = xp.stack([compared(second[self._region(windows, shift)]) for shift in self._shifts()], axis=1)
        return [average(windows.gather(xp, pixels), (4, 5))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, windows, (first, second) = call.xp, self._windows(inputs[0].shape), self._padded(call.xp, inputs)
        shares = grads[0][..., None, None] / (self.kernel_size**2 * first.shape[1])
        pixels = windows.scatter(xp, xp.broadcast_to(shares, grads[0].shape + windows.kernel))
        of_first, of_second, here = xp.zeros_like(first), xp.zeros_like(second), self._region(windows)
        for channel, shift in enumerate(self._shifts()):
            there, grad = self._region(windows, shift), pixels[:, channel : channel + 1]
            slope = second[there] if self.is_multiply else xp.where(first[here] >= second[there], 1, -1)
            of_first[here] += grad * slope
            of_second[there] += grad * (first[here] if self.is_multiply else -slope)
        inner = (..., *(slice(self.pad_size, self.pad_size + n) for n in inputs[0].shape[2:]))
        return [of_first[inner], of_second[inner]]
