"""Two-dimensional pooling."""

import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, assemble, lanes_for, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import Array, Layout, MaybeArray, Shape, Spec
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.nn.pooling import Pooling

_MOST_TAPS = 2**15


class Pooler:
    """The launches of pooling.cu."""

    @staticmethod
    def serves(op: Pooling, data: Spec, output: Spec) -> bool:
        if op.has_channels_last:
            return False
        fits = len(data.shape) == 4 and max(data.size, output.size) < 2**31 and not op.has_long_sums(data.shape)
        taps = math.prod(op.windows(data.shape).kernel) if op.pool_type == "max" else 0
        return fits and data.dtype in TUNED_DTYPES and op.pool_type != "lp" and taps < _MOST_TAPS

    @staticmethod
    def specimen(op: Pooling, data: Shape) -> Shape:
        if op.global_pool:
            return (2, data[1], 5, 7)
        return (2, data[1], *(taps + 3 * stride + 1 for taps, stride in zip(op.kernel, op.stride or (1, 1))))

    def __init__(self, op: Pooling, data: Spec, output: Spec, *sources: str, **macros: Any) -> None:
        """With `sources` to go before its own, it normalises."""
        windows, is_max = op.windows(data.shape), op.pool_type == "max"
        tap = np.dtype("uint8" if not is_max or math.prod(windows.kernel) <= 256 else "int16")
        self.winners = Spec(output.shape if is_max else (1,), tap)
        self._sizes = (data.shape[0], *data.shape[2:], *output.shape[2:], data.shape[1])
        self._lanes = lanes_for(data.shape[1], [data])
        macros |= {"T": data.dtype, "LANES": self._lanes, "Tap": tap, "IS_MAX": is_max, "NORMALIZES": bool(sources)}
        macros |= {"AVERAGES": op.pool_type == "avg", "COUNTS_PADDING": op.count_include_pad is not False}
        # The image's size is left out of the source, so that each new size needs no new compilation.
        for axis, kernel, stride, pad in zip("YX", windows.kernel, windows.stride, windows.pad):
            macros |= {f"KERNEL_{axis}": 0 if op.global_pool else kernel, f"STRIDE_{axis}": stride, f"PAD_{axis}": pad}
        self._source = assemble(*sources, "pooling", **macros)

    def pool(
        self, data: Array, output: Array, winners: MaybeArray, chosen: MaybeArray = None, factors: MaybeArray = None
    ) -> Work:
        arrays = (data, output, winners, chosen, factors)
        return launch_over(output.size // self._lanes, self._source, "pool", *arrays, *self._sizes)

    def unpool(
        self, target: Array, grad: Array, winners: Array, data: MaybeArray = None, factors: MaybeArray = None
    ) -> Work:
        arrays = (target, grad, winners, data, factors)
        return launch_over(target.size // self._lanes, self._source, "unpool", *arrays, *self._sizes)


class CudaPooling(Kernel[Pooling]):
    name = "cuda"

    @classmethod
    def serves(cls, site: Site[Pooling]) -> bool:
        return Pooler.serves(site.op, site.inputs[0], site.outputs[0])

    @classmethod
    def specimen(cls, site: Site[Pooling]) -> Site[Pooling]:
        return site.resized(Pooler.specimen(site.op, site.inputs[0].shape))

    def __init__(self, site: Site[Pooling]) -> None:
        super().__init__(site)
        self.input_layouts = self.output_layouts = [Layout.CHANNELS_LAST]
        self.reads = BackwardReads(True)
        self._pooler = Pooler(site.op, site.inputs[0], site.outputs[0])
        self.saved = [self._pooler.winners] * site.needs_grad[0]

    def bind_forward(self, operands: Operands) -> Work:
        return self._pooler.pool(operands.inputs[0], operands.outputs[0], next(iter(operands.saved), None))

    def bind_backward(self, operands: Operands) -> Work:
        return self._pooler.unpool(operands.input_grads[0], operands.output_grads[0], operands.saved[0])
