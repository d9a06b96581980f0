"""The parts of compact bilinear pooling (Gao et al., 2016): a count sketch, and Fourier transforms."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError


def _spectrum(xp: Any, signal: Array) -> Array:
    spectrum = xp.ascontiguousarray(xp.fft.fft(signal, axis=-1))
    return spectrum.view(np.finfo(spectrum.dtype).dtype)


def _signal(xp: Any, spectrum: Array) -> Array:
    """The transpose of `_spectrum`: the real part of a transform of the conjugate."""
    return _spectrum(xp, spectrum[..., ::2] - 1j * spectrum[..., 1::2])[..., ::2]


class Transform(Operator):
    hints = ("compute_size",)
    reads = ("grad",)


@register("_contrib_fft")
class Fft(Transform):
    """The Fourier transform along the last axis, as real and imaginary parts in turn."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if not (shape := shapes[0]) or not shape[-1]:
            raise EngineError(f"data {shape} must have a last axis that is not empty.")
        return [(*shape[:-1], 2 * shape[-1])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_spectrum(call.xp, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_signal(call.xp, grads[0])]


@register("_contrib_ifft")
class InverseFft(Transform):
    """The real part of the inverse of `fft`, not divided by the length."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if not (shape := shapes[0]) or not shape[-1] or shape[-1] % 2:
            raise EngineError(f"the last axis of data {shape} must hold pairs of real and imaginary parts.")
        return [(*shape[:-1], shape[-1] // 2)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_signal(call.xp, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_spectrum(call.xp, grads[0])]


@register("_contrib_count_sketch")
class CountSketch(Operator):
    """Along the last axis, adds each element, times its sign in `s`, to the one of `out_dim` that `h` names."""

    inputs = ("data", "h", "s")
    no_gradient = any_dtype = ("h", "s")
    reads = ("grad", "h", "s")
    hints = ("processing_batch_size",)

    out_dim: int

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        return [data, *((1, data[-1]) if data and own is None else own for own in shapes[1:])]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data = shapes[0]
        if self.out_dim < 1:
            raise EngineError(f"out_dim must be positive, not {self.out_dim}.")
        if not data or any(math.prod(shape) != data[-1] for shape in shapes[1:]):
            raise EngineError(f"h {shapes[1]} and s {shapes[2]} must have one value for each column of data {data}.")
        return [(*data[:-1], self.out_dim)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (data, places, signs) = call.xp, inputs
        columns = xp.moveaxis(data * signs.ravel().astype(data.dtype), -1, 0)
        sums = xp.zeros((self.out_dim, *data.shape[:-1]), data.dtype)
        xp.add.at(sums, self._places(call, places), columns)
        return [xp.moveaxis(sums, 0, -1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0].take(self._places(call, inputs[1]), axis=-1) * inputs[2].ravel()]

    def _places(self, call: Call, places: Array) -> Array:
        places = places.ravel().astype(np.int64)
        if call.device.kind == "cpu" and (bad := places[(places < 0) | (places >= self.out_dim)]).size:
            raise EngineError(f"h has {bad[0]}, but out_dim allows only 0 to {self.out_dim - 1}.")
        return places
