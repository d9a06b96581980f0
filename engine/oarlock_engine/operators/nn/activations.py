"""Activation functions, and dropout."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.math.unary import special_functions
from oarlock_engine.support.errors import EngineError

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def sigmoid(xp: Any, data: Array) -> Array:
    return 1 / (1 + xp.exp(-data))


@register("Activation")
class ActivationOp(Operator):
    """relu, sigmoid, tanh, softrelu (log(1 + exp(x))) or softsign (x / (1 + |x|)) of each element."""

    act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]

    same_shape = True
    precision = "follows"
    has_smooth_formula = True

    def monitored_input_names(self) -> Sequence[str]:
        return ("input0",)

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "data" if self.act_type == "softsign" else "output")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (data,) = call.xp, inputs
        match self.act_type:
            case "relu":
                return [xp.maximum(data, 0)]
            case "sigmoid":
                return [sigmoid(xp, data)]
            case "tanh":
                return [xp.tanh(data)]
            case "softrelu":
                return [xp.logaddexp(data, 0)]
            case "softsign":
                return [data / (1 + xp.abs(data))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (grad,), (output,) = call.xp, grads, outputs
        match self.act_type:
            case "relu":
                return [grad * (output > 0)]
            case "sigmoid":
                return [grad * output * (1 - output)]
            case "tanh":
                return [grad * (1 - output * output)]
            case "softrelu":
                return [grad * -xp.expm1(-output)]
            case "softsign":
                return [grad / xp.square(1 + xp.abs(inputs[0]))]


@register("LeakyReLU")
class LeakyReLUOp(Operator):
    """A rectifier that lets part of a negative input through: leaky, prelu, rrelu, elu, selu or gelu.

    prelu learns its slopes, `gamma`, one for each channel. rrelu draws a slope for each element in training, takes the
    middle of their range otherwise, and gives the slopes as a second output.
    """

    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky"
    slope: float = 0.25
    lower_bound: float = 0.125
    upper_bound: float = 0.334

    inputs = ("data", "gamma")
    initializers = {"gamma": '["Constant", {"value": 0.25}]'}
    keeps_layout = True
    precision = "follows"
    has_smooth_formula = True

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.act_type == "rrelu"

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.act_type == "prelu" else ("data",)

    def output_names(self) -> Sequence[str]:
        return ("output", "mask") if self.act_type == "rrelu" else ("output",)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if self.act_type != "prelu" or data is None or shapes[1] is not None:
            return shapes
        return [data, data[1:2] or data]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.act_type == "prelu":
            data, gamma = shapes
            aligned = aligned_gamma(gamma, len(data))
            if len(aligned) != len(data) or any(own not in (1, length) for own, length in zip(aligned, data)):
                raise EngineError(f"gamma {gamma} must hold one slope, or one for each channel of the data {data}.")
        return [shapes[0]] * len(self.output_names())

    def backward_reads(self) -> BackwardReads:
        if self.act_type == "rrelu":
            return self._reading("grad", "data", "mask")
        return self._reading("grad", "output" if self._output_tells_slope else "inputs")

    @property
    def _output_tells_slope(self) -> bool:
        return self.act_type == "selu" or (self.act_type in ("leaky", "elu") and self.slope >= 0)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, data = call.xp, inputs[0]
        match self.act_type:
            case "leaky":
                return [xp.where(data > 0, data, data * self.slope)]
            case "prelu":
                gamma = inputs[1].reshape(aligned_gamma(inputs[1].shape, data.ndim))
                return [xp.where(data > 0, data, data * gamma)]
            case "rrelu":
                place = keys.uniform(xp, call.key, data.shape) if call.is_train else xp.full_like(data, 0.5)
                slopes = self.lower_bound + (self.upper_bound - self.lower_bound) * place
                return [xp.where(data > 0, data, data * slopes), slopes]
            case "elu":
                return [xp.where(data > 0, data, self.slope * xp.expm1(data))]
            case "selu":
                return [_SELU_SCALE * xp.where(data > 0, data, _SELU_ALPHA * xp.expm1(data))]
            case "gelu":
                return [data * special_functions(xp).ndtr(data)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, data, output = call.xp, grads[0], inputs[0], outputs[0]
        positive = (output if self._output_tells_slope else data) > 0
        match self.act_type:
            case "leaky":
                return [xp.where(positive, grad, grad * self.slope)]
            case "prelu":
                gamma = inputs[1].reshape(aligned_gamma(inputs[1].shape, data.ndim))
                shared = tuple(axis for axis, length in enumerate(gamma.shape) if length == 1)
                return [
                    xp.where(positive, grad, grad * gamma) if call.needs_grad[0] else None,
                    total(grad * xp.minimum(data, 0), shared) if call.needs_grad[1] else None,
                ]
            case "rrelu":
                return [xp.where(positive, grad, grad * outputs[1])]
            case "elu":
                slopes = output + self.slope if self._output_tells_slope else self.slope * xp.exp(data)
                return [xp.where(positive, grad, grad * slopes)]
            case "selu":
                return [xp.where(positive, grad * _SELU_SCALE, grad * (output + _SELU_SCALE * _SELU_ALPHA))]
            case "gelu":
                density = xp.exp(-0.5 * data * data) / math.sqrt(2 * math.pi)
                return [grad * (special_functions(xp).ndtr(data) + data * density)]


def aligned_gamma(gamma: Shape, rank: int) -> Shape:
    """The shape in which gamma broadcasts: a vector lies along the channels, anything else starts at axis 0."""
    leading = (1, *gamma) if len(gamma) == 1 and rank > 1 else gamma
    return leading + (1,) * (rank - len(leading))


@register("Dropout")
class DropoutOp(Operator):
    """In training, each element zeroed with probability `p` and the rest divided by 1 - p.

    With `mode="always"` it drops in inference too. One draw serves all the elements along `axes`.
    """

    p: float = 0.5
    mode: Literal["always", "training"] = "training"
    axes: Shape = ()

    hints = ("cudnn_off",)
    reads = ("grad",)
    same_shape = True
    is_random = True
    precision = "follows"

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise EngineError(f"p={self.p} is not a probability: it must lie between 0 and 1.")

    def drops(self, is_train: bool) -> bool:
        return self.p > 0 and (is_train or self.mode == "always")

    def mask_shape(self, shape: Shape) -> Shape:
        shared = {normalize_axis(axis, len(shape)) for axis in self.axes}
        return tuple(1 if axis in shared else length for axis, length in enumerate(shape))

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.mask_shape(shapes[0])
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._masked(call, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        # The key lasts until the next forward, so the mask is drawn again rather than stored.
        return [self._masked(call, grads[0])]

    def _masked(self, call: Call, array: Array) -> Array:
        if not self.drops(call.is_train):
            return array
        kept = keys.uniform(call.xp, call.key, self.mask_shape(array.shape)) >= np.float32(self.p)
        return array * kept * (1 / (1 - self.p) if self.p < 1 else 0)
