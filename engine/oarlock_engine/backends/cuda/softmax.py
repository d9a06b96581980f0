"""Softmax, alone and with its cross-entropy loss."""

import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda.launching import THREADS, TUNED_DTYPES, assemble, launch
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Layout, Shape, Spec
from oarlock_engine.operators.math.sums import RUN
from oarlock_engine.operators.nn.losses import SoftmaxOutput
from oarlock_engine.operators.nn.softmax import AlongAxis

_CLASSES_PER_THREAD = 4


def _specimen_shape(site: Site[Any]) -> Shape:
    rank = len(site.inputs[0].shape)
    return (5, 37, 3, *[2] * rank)[:rank]


class _SoftmaxKernel(Kernel[Any]):
    name = "cuda"

    @classmethod
    def specimen(cls, site: Site[Any]) -> Site[Any]:
        return site.resized(_specimen_shape(site))

    def __init__(self, site: Site[Any], grouped: tuple[int, int, int], factor: float = 1.0) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        rows, classes, positions = grouped
        # Neighbouring threads must read neighbouring memory: that is the classes only if there is one position.
        team = 1 if positions > 1 else min(1 << ((classes - 1) // _CLASSES_PER_THREAD).bit_length(), THREADS)
        self._grid = (-(-rows * positions * team // THREADS),)
        self._sizes = (np.int64(rows * positions), classes, positions)
        self._factor = factor
        types = {"T": site.inputs[0].dtype, "Label": site.inputs[-1].dtype}
        adds_in = "double" if classes > team * RUN else "float"
        self._source = assemble(
            "teams", "softmax", TEAM=team, Sum=adds_in, LOGARITHM=site.op.name == "log_softmax", **types
        )

    def _launch(self, name: str, arrays: list[Any], *scalars: Any) -> Work:
        return launch(self._source, name, self._grid, (THREADS,), *arrays, *self._sizes, *scalars)

    def bind_forward(self, operands: Operands) -> Work:
        return self._launch("softmax", [operands.inputs[0], operands.outputs[0]], self._factor)


class CudaSoftmax(_SoftmaxKernel):
    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        return len(site.inputs) == 1 and site.inputs[0].dtype == site.outputs[0].dtype in TUNED_DTYPES

    def __init__(self, site: Site[Any]) -> None:
        op, shape = site.op, site.inputs[0].shape
        axis = (op.axis if isinstance(op, AlongAxis) else 1 if op.mode == "channel" else -1) % len(shape)
        grouped = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        super().__init__(site, grouped, op.sign / (op.temperature or 1.0) if isinstance(op, AlongAxis) else 1.0)

    def bind_backward(self, operands: Operands) -> Work:
        arrays = [operands.outputs[0], operands.output_grads[0], operands.input_grads[0]]
        return self._launch("softmax_gradient", arrays, self._factor)


class CudaSoftmaxLoss(_SoftmaxKernel):
    @classmethod
    def serves(cls, site: Site[SoftmaxOutput]) -> bool:
        data, label = site.inputs
        rows, _, positions = site.op.grouped_shape(data.shape)
        has_classes = label.shape != data.shape and label.size == rows * positions
        return data.dtype in TUNED_DTYPES and has_classes and not site.op.out_grad

    @classmethod
    def specimen(cls, site: Site[SoftmaxOutput]) -> Site[SoftmaxOutput]:
        data = _specimen_shape(site)
        return site.resized(data, *[] if site.op.multi_output or site.op.preserve_shape else [data[:1]])

    def __init__(self, site: Site[SoftmaxOutput]) -> None:
        super().__init__(site, site.op.grouped_shape(site.inputs[0].shape))
        self.backward_scratch = [Spec((1,), FLOAT32)]

    def bind_backward(self, operands: Operands) -> Work:
        op, (count, classes, positions) = self.op, self._sizes
        labels, (valid,), ignored = operands.inputs[1], operands.scratch, np.int64(op.ignore_label)
        counts_valid = op.normalization == "valid"
        scale = op.grad_scale / {"null": positions, "batch": int(count), "valid": 1}[op.normalization]
        smoothing = 0.0 if op.multi_output else op.smooth_alpha
        targets = (1.0 - smoothing, smoothing / max(classes - 1, 1))
        arrays = [operands.outputs[0], labels, valid, operands.input_grads[0]]
        return in_turn(
            *[launch(self._source, "count_valid", (1,), (THREADS,), labels, valid, count, ignored)] * counts_valid,
            self._launch("loss_gradient", arrays, scale, counts_valid, ignored, op.use_ignore, *targets),
        )
