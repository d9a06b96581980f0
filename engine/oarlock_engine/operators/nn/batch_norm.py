"""Batch normalisation, alone and merged with what often follows it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar

from oarlock_engine.ir.arrays import Array, DType, Shape, Spec, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.nn.pooling import Pooling


@register("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm")
class BatchNormOp(Operator):
    """gamma * (data - mean) / sqrt(variance + eps) + beta, for each channel.

    Training uses the batch's mean and biased variance, and moves the auxiliary states towards them. The outputs "mean"
    and "var" are the mean and, as in MXNet, 1 / sqrt(variance + eps); no gradient flows back from them.
    """

    eps: float = 1e-3
    momentum: float = 0.9
    fix_gamma: bool = True
    use_global_stats: bool = False
    output_mean_var: bool = False
    axis: int = 1

    inputs = ("data", "gamma", "beta", "moving_mean", "moving_var")
    aux = ("moving_mean", "moving_var")
    outputs = ("output", "mean", "var")
    hints = ("cudnn_off",)
    initializers = {"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'}
    reads = ("grad", "data", "gamma", "mean", "var")
    keeps_layout = True

    def visible_outputs(self) -> int:
        return 3 if self.output_mean_var else 1

    def unused_inputs(self) -> Sequence[str]:
        return ["gamma"] if self.fix_gamma else []

    def uses_batch(self, is_train: bool) -> bool:
        return is_train and not self.use_global_stats

    def _channels(self, data: Shape) -> Shape:
        return (data[normalize_axis(self.axis, len(data))],)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], *[shapes[0] and self._channels(shapes[0])] * 4]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0], shapes[1], shapes[1]]

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return [dtypes[0], *[None if dtypes[0] is None else widened(dtypes[0])] * 4]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0], dtypes[1], dtypes[1]]

    def _geometry(self, data: Array) -> tuple[Shape, Shape]:
        """The axes that statistics are taken over, and the shape in which those broadcast."""
        axis = normalize_axis(self.axis, data.ndim)
        others = tuple(other for other in range(data.ndim) if other != axis)
        return others, tuple(1 if other in others else -1 for other in range(data.ndim))

    def move_towards(self, moving: Array, batch: Array) -> None:
        moving *= self.momentum
        moving += (1 - self.momentum) * batch

    def whole_moments(self, device: Device, count: int, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The batch's, given those of the `count` values that each channel has here."""
        return mean, variance

    def whole_corrections(self, device: Device, count: int, slope: Array, offset: Array) -> tuple[Array, Array]:
        """The same for backward's two means: of grad * (data - mean) / (variance + eps), and of grad."""
        return slope, offset

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        data, gamma, beta, mean, variance = inputs
        axes, _ = self._geometry(data)
        if self.uses_batch(call.is_train):
            if count := math.prod(data.shape[axis] for axis in axes):
                mean, variance = data.mean(axis=axes, dtype="float64"), data.var(axis=axes, dtype="float64")
            else:
                mean, variance = mean.copy(), variance.copy()
            mean, variance = self.whole_moments(call.device, count, mean, variance)
            self.move_towards(inputs[3], mean)
            self.move_towards(inputs[4], variance)
        mean, inverse = mean.astype(data.dtype), ((variance + self.eps) ** -0.5).astype(data.dtype)
        return [self.normalized(data, gamma, beta, mean, inverse), mean, inverse]

    def normalized(self, data: Array, gamma: Array, beta: Array, mean: Array, inverse: Array) -> Array:
        (_, across), scale = self._geometry(data), inverse if self.fix_gamma else inverse * gamma
        return (data - mean.reshape(across)) * scale.reshape(across) + beta.reshape(across)

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grad, data = grads[0], inputs[0]
        axes, across = self._geometry(data)
        mean, inverse = outputs[1].reshape(across), outputs[2].reshape(across)
        normalized = (data - mean) * inverse
        gamma_grad, beta_grad = (each.sum(axis=axes, dtype="float64") for each in (grad * normalized, grad))
        if self.uses_batch(call.is_train):
            count = math.prod(data.shape[axis] for axis in axes)
            corrections = self.whole_corrections(call.device, count, gamma_grad * outputs[2] / count, beta_grad / count)
            slope, offset = (each.astype(data.dtype).reshape(across) for each in corrections)
            grad = grad - offset - (data - mean) * slope
        scale = inverse if self.fix_gamma else inverse * inputs[1].reshape(across)
        return [grad * scale, None if self.fix_gamma else gamma_grad.astype(data.dtype), beta_grad.astype(data.dtype)]


@dataclasses.dataclass(frozen=True)
class FusedBatchNorm(Operator):
    """BatchNorm, plus a residual if it `adds`, then ReLU if it `rectifies`. Only the fusion pass makes one."""

    norm: BatchNormOp
    adds: bool = False
    rectifies: bool = False

    name = "BatchNorm"
    aux: ClassVar[tuple[str, ...]] = BatchNormOp.aux
    outputs: ClassVar[tuple[str, ...]] = BatchNormOp.outputs
    keeps_layout = True

    @property
    def meets(self) -> bool:
        return self.norm.meets

    def input_names(self) -> Sequence[str]:
        return ("data", "gamma", "beta", *["residual"] * self.adds, *self.aux)

    def visible_outputs(self) -> int:
        return 1

    def unused_inputs(self) -> Sequence[str]:
        return self.norm.unused_inputs()

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, channels, *_ = self.norm.expected_shapes(shapes)
        return [data if name in ("data", "residual") else channels for name in self.input_names()]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0], *[shapes[1]] * (len(self.outputs) - 1)]

    def backward_reads(self) -> BackwardReads:
        return self._reading(*BatchNormOp.reads, *["output"] * self.rectifies)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        output, *statistics = self.norm.forward(call, [*inputs[:3], *inputs[-2:]])
        output = output + inputs[3] if self.adds else output
        return [call.xp.maximum(output, 0) if self.rectifies else output, *statistics]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grad = call.xp.where(outputs[0] > 0, grads[0], 0) if self.rectifies else grads[0]
        return [*self.norm.backward(call, [grad], inputs, outputs), *[grad] * self.adds]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortcutBatchNorm(FusedBatchNorm):
    """Where the residual has a BatchNorm of its own, as in a block that changes the number of channels."""

    shortcut: BatchNormOp

    aux = (*BatchNormOp.aux, "shortcut_moving_mean", "shortcut_moving_var")
    outputs = (*BatchNormOp.outputs, "shortcut_mean", "shortcut_var")

    @property
    def meets(self) -> bool:
        return self.norm.meets or self.shortcut.meets

    def input_names(self) -> Sequence[str]:
        return ("data", "gamma", "beta", "residual", "shortcut_gamma", "shortcut_beta", *self.aux)

    def unused_inputs(self) -> Sequence[str]:
        return [*self.norm.unused_inputs(), *(f"shortcut_{name}" for name in self.shortcut.unused_inputs())]

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "data", "gamma", "residual", "shortcut_gamma", "outputs")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        residual, *statistics = self.shortcut.forward(call, [*inputs[3:6], *inputs[8:]])
        return [*super().forward(call, [*inputs[:3], residual, *inputs[6:8]]), *statistics]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        *own, passed = super().backward(call, grads, inputs, outputs)
        return [*own, *self.shortcut.backward(call, [passed], inputs[3:], [None, *outputs[3:]])]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PooledBatchNorm(FusedBatchNorm):
    """Followed by max pooling, as at a network's start, where the arrays are largest."""

    pooling: Pooling

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [*self.pooling.output_shapes(shapes[:1]), shapes[1], shapes[1]]

    def backward_reads(self) -> BackwardReads:
        return self._reading(*BatchNormOp.reads, "beta")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        normalized, *statistics = super().forward(call, inputs)
        return [*self.pooling.forward(call, [normalized]), *statistics]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        normalized = self.norm.normalized(*inputs[:3], *outputs[1:])
        pooled = dataclasses.replace(call, inputs=[Spec.of(normalized)])
        (grad,) = self.pooling.backward(pooled, grads, [normalized], [None])
        return super().backward(call, [grad], inputs, [normalized, *outputs[1:]])
