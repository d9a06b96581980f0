"""Two-dimensional pooling."""

import math

import numpy as np

from oarlock_engine.arrays import Array, Layout, Spec
from oarlock_engine.kernels.base import Kernel, Operands, Site, Work
from oarlock_engine.kernels.cuda.launching import TUNED_DTYPES, assemble, lanes_for, launch_over
from oarlock_engine.operators.base import BackwardReads
from oarlock_engine.operators.pooling import Pooling

_MOST_TAPS = 2**15


class CudaPooling(Kernel[Pooling]):
    name = "cuda"

    @classmethod
    def serves(cls, site: Site[Pooling]) -> bool:
        data, op = site.inputs[0], site.op
        fits = len(data.shape) == 4 and max(data.size, site.outputs[0].size) < 2**31
        taps = math.prod(op.windows(data.shape).kernel) if op.pool_type == "max" else 0
        return fits and data.dtype in TUNED_DTYPES and op.pool_type != "lp" and taps < _MOST_TAPS

    def __init__(self, site: Site[Pooling]) -> None:
        super().__init__(site)
        op, data, output = site.op, site.inputs[0], site.outputs[0]
        self.input_layouts = self.output_layouts = [Layout.CHANNELS_LAST]
        self.reads = BackwardReads(True)
        windows = op.windows(data.shape)
        is_max = op.pool_type == "max"
        tap = np.dtype("uint8" if not is_max or math.prod(windows.kernel) <= 256 else "int16")
        self.saved = [Spec(output.shape if is_max else (1,), tap)]
        self._sizes = (data.shape[0], *data.shape[2:], *output.shape[2:], data.shape[1])
        self._macros = {
            "T": data.dtype,
            "Tap": tap,
            "IS_MAX": is_max,
            "AVERAGES": op.pool_type == "avg",
            "COUNTS_PADDING": op.count_include_pad is not False,
        }
        # The image's size is left out of the source, so that each new size needs no new compilation.
        for axis, kernel, stride, pad in zip("YX", windows.kernel, windows.stride, windows.pad):
            self._macros |= {
                f"KERNEL_{axis}": 0 if op.global_pool else kernel,
                f"STRIDE_{axis}": stride,
                f"PAD_{axis}": pad,
            }

    def _bind(self, name: str, large: Array, small: Array, written: Array, operands: Operands) -> Work:
        lanes = lanes_for(large.shape[1], [large, small])
        source = assemble("pooling", LANES=lanes, **self._macros)
        return launch_over(written.size // lanes, source, name, large, small, operands.saved[0], *self._sizes)

    def bind_forward(self, operands: Operands) -> Work:
        return self._bind("pool", operands.inputs[0], operands.outputs[0], operands.outputs[0], operands)

    def bind_backward(self, operands: Operands) -> Work:
        return self._bind(
            "unpool", operands.input_grads[0], operands.output_grads[0], operands.input_grads[0], operands
        )
