"""The layers that ONNX has nodes for."""

import fractions
import math
from typing import Any

import numpy as np

from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording.lengths import Length, example
from oarlock_engine.ir.recording.values import Value, node, xp
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.operators.nn.activations import ActivationOp, LeakyReLUOp, aligned_gamma
from oarlock_engine.operators.nn.batch_norm import BatchNormOp
from oarlock_engine.operators.nn.convolution import Convolution, Deconvolution
from oarlock_engine.operators.nn.dense import FullyConnected
from oarlock_engine.operators.nn.losses import LogisticRegressionOutput, SoftmaxOutput
from oarlock_engine.operators.nn.normalization import InstanceNormOp, LayerNormOp, LocalResponseNormalization
from oarlock_engine.operators.nn.pooling import Pooling
from oarlock_engine.operators.nn.resizing import AdaptiveAveragePooling, BilinearResize, UpSampling
from oarlock_engine.operators.nn.softmax import AlongAxis, LogSoftmax, SoftmaxActivation
from oarlock_engine.operators.nn.windows import Windows

Values = list[Value]
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus", "softsign": "Softsign"}


def _alike(kind: str, inputs: Values, **attributes: Any) -> Value:
    return node(kind, inputs, inputs[0].shape, **attributes)


@translates(FullyConnected)
def _dense(op: FullyConnected, call: Call, inputs: Values) -> Values:
    data, weight, *bias = inputs
    if op.flatten or data.ndim == 2:
        rows = data.reshape(op.matrix_shape(data.shape))
        return [node("Gemm", [rows, weight, *bias], (rows.shape[0], op.num_hidden), transB=1)]
    # A node of its own, so that a weight which is shared with an embedding is stored once.
    result = data @ node("Transpose", [weight], weight.shape[::-1], perm=[1, 0])
    return [result + bias[0] if bias else result]


def _filter_attributes(op: Any, windows: Windows) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": windows.stride, "dilations": windows.dilate, "group": op.num_group}


@translates(Convolution)
def _convolution(op: Convolution, call: Call, inputs: Any) -> Any:
    inputs = op.inner(inputs)
    windows = op.filtering(inputs[0].shape).windows
    shape = (inputs[0].shape[0], op.num_filter, *windows.counts)
    return op.outer([node("Conv", inputs, shape, pads=windows.pad * 2, **_filter_attributes(op, windows))])


@translates(Deconvolution)
def _deconvolution(op: Deconvolution, call: Call, inputs: Any) -> Any:
    inputs = op.inner(inputs)
    windows = op.filtering(inputs[0].shape).windows
    axes = zip(windows.counts, windows.stride, windows.spans, windows.pad, windows.lengths)
    after = [int((count - 1) * step + span - pad - length) for count, step, span, pad, length in axes]
    pads, shape = [*map(int, windows.pad), *(max(cut, 0) for cut in after)], (inputs[0].shape[0], op.num_filter)
    attributes = _filter_attributes(op, windows) | {"pads": pads, "output_padding": [max(-cut, 0) for cut in after]}
    return op.outer([node("ConvTranspose", inputs, shape + windows.lengths, **attributes)])


@translates(Pooling)
def _pooling(op: Pooling, call: Call, inputs: Any) -> Any:
    (data,) = op.inner(inputs)
    is_lp, power = op.pool_type == "lp", op.p_value or 1
    result = _pooled(op, data**power if is_lp else data)
    return op.outer([xp.sign(result) * abs(result) ** (1 / power) if is_lp else result])


def _pooled(op: Pooling, data: Any) -> Any:
    if op.global_pool:
        if op.pool_type not in ("max", "avg"):
            return data.sum(axis=range(2, data.ndim), keepdims=True)
        kind = "GlobalMaxPool" if op.pool_type == "max" else "GlobalAveragePool"
        return node(kind, [data], (*data.shape[:2], *[1] * (data.ndim - 2)))
    windows, is_max = op.windows(data.shape), op.pool_type == "max"
    shape, pads = data.shape[:2] + windows.counts, windows.pad * 2
    attributes: dict[str, Any] = {"kernel_shape": windows.kernel, "strides": windows.stride}
    axes = list(zip(windows.kernel, windows.stride, windows.pad))
    is_valid = op.pooling_convention == "valid"
    # ONNX leaves out a last window that starts in the padding, and cannot pad by a whole window.
    if op.pooling_convention != "same" and all(pad + (1 if is_valid else step) <= size for size, step, pad in axes):
        if is_max:
            return node("MaxPool", [data], shape, pads=pads, ceil_mode=int(not is_valid), **attributes)
        if is_valid and op.pool_type == "avg":
            counts_padding = int(op.count_include_pad is not False)
            return node("AveragePool", [data], shape, pads=pads, count_include_pad=counts_padding, **attributes)
    # Enough for the last window to be there, and too little for one more.
    ends = [(count - 1) * step + size for count, (size, step, _) in zip(windows.counts, axes)]
    widths = [(0, 0), (0, 0), *((pad, end - pad - n) for pad, end, n in zip(windows.pad, ends, windows.lengths))]
    padded = xp.pad(data, widths, constant_values=np.finfo(data.dtype).min if is_max else 0)
    if is_max:
        return node("MaxPool", [padded], shape, **attributes)
    sums = node("AveragePool", [padded], shape, **attributes) * math.prod(windows.kernel)
    return sums * op.shares(xp, windows).astype(sums.dtype) if op.pool_type == "avg" else sums


@translates(BatchNormOp)
def _batch_norm(op: BatchNormOp, call: Call, inputs: Values) -> Values | None:
    data, gamma, beta, mean, variance = inputs
    if op.output_mean_var or data.ndim < 2:
        return None
    statistics = [xp.ones_like(gamma) if op.fix_gamma else gamma, beta, mean, variance]
    operands = [xp.moveaxis(data, op.axis, 1), *(each.astype(data.dtype) for each in statistics)]
    return [xp.moveaxis(_alike("BatchNormalization", operands, epsilon=float(op.eps)), 1, op.axis)]


@translates(LayerNormOp)
def _layer_norm(op: LayerNormOp, call: Call, inputs: Values) -> Values | None:
    if op.output_mean_var:
        return None
    operands = [xp.moveaxis(inputs[0], op.axis, -1), *inputs[1:]]
    return [xp.moveaxis(_alike("LayerNormalization", operands, axis=-1, epsilon=float(op.eps)), -1, op.axis)]


@translates(InstanceNormOp)
def _instance_norm(op: InstanceNormOp, call: Call, inputs: Values) -> Values:
    return [_alike("InstanceNormalization", inputs, epsilon=float(op.eps))]


@translates(LocalResponseNormalization)
def _response_norm(op: LocalResponseNormalization, call: Call, inputs: Values) -> Values:
    images = inputs[0].reshape(*inputs[0].shape[:3], math.prod(inputs[0].shape[3:]))
    return [_alike("LRN", [images], alpha=float(op.alpha), beta=float(op.beta), bias=float(op.knorm), size=op.nsize)]


@translates(ActivationOp)
def _activation(op: ActivationOp, call: Call, inputs: Values) -> Values | None:
    return (
        [_alike(_ACTIVATIONS[op.act_type], inputs)] if inputs[0].dtype.kind == "f" and inputs[0].itemsize < 8 else None
    )


@translates(LeakyReLUOp)
def _rectifier(op: LeakyReLUOp, call: Call, inputs: Values) -> Values | None:
    if op.act_type == "prelu":
        return [_alike("PRelu", [inputs[0], inputs[1].reshape(aligned_gamma(inputs[1].shape, inputs[0].ndim))])]
    if op.act_type in ("leaky", "elu"):
        return [_alike("Elu" if op.act_type == "elu" else "LeakyRelu", inputs, alpha=float(op.slope))]
    return None if op.act_type == "rrelu" else [_alike(op.act_type.title(), inputs)]


@translates(AlongAxis)
def _softmax(op: AlongAxis, call: Call, inputs: Any) -> Values:
    scores, axis = op.scores(call, inputs[0]), op.axis % inputs[0].ndim
    if not op.use_length:
        return [_alike("LogSoftmax" if isinstance(op, LogSoftmax) else "Softmax", [Value.of(scores)], axis=axis)]
    included = op.included(xp, *inputs)  # type: ignore[attr-defined]
    return [xp.where(included, _alike("Softmax", [xp.where(included, scores, -math.inf)], axis=axis), 0)]


@translates(SoftmaxActivation)
def _softmax_activation(op: SoftmaxActivation, call: Call, inputs: Values) -> Values:
    return [_alike("Softmax", inputs, axis=1 if op.mode == "channel" else -1)]


@translates(SoftmaxOutput)
def _softmax_output(op: SoftmaxOutput, call: Call, inputs: Values) -> Values:
    data = inputs[0]
    if op.multi_output or op.preserve_shape:
        return [_alike("Softmax", [data], axis=1 if op.multi_output else -1)]
    return [_alike("Softmax", [data.reshape(data.shape[0], -1)], axis=1)]


@translates(LogisticRegressionOutput)
def _logistic_output(op: LogisticRegressionOutput, call: Call, inputs: Values) -> Values:
    return [_alike("Sigmoid", inputs[:1])]


def _resized(data: Value, lengths: Any, **attributes: Any) -> Value:
    return node("Resize", [data, None, None, lengths], (*data.shape[:2], *lengths), axes=[2, 3], **attributes)


@translates(UpSampling)
def _up_sampling(op: UpSampling, call: Call, inputs: Values) -> Any:
    if op.sample_type == "bilinear":
        return _deconvolution(op.deconvolution(inputs[0].shape), call, inputs)
    attributes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    first = inputs[0].shape
    # By a factor, which is exact where a quotient of lengths in float32 might not be.
    factors = [np.full(2, example(first[2]) * op.scale // example(each.shape[2]), np.float32) for each in inputs]
    lengths = (first[2] * op.scale, first[3] * op.scale)
    grown = [
        node("Resize", [each, None, factor], each.shape[:2] + lengths, axes=[2, 3], **attributes)
        for each, factor in zip(inputs, factors)
    ]
    return [sum(grown[1:], grown[0]) if op.multi_input_mode == "sum" else xp.concatenate(grown, 1)]


@translates(BilinearResize)
def _bilinear_resize(op: BilinearResize, call: Call, inputs: Values) -> Values:
    def length(old: Any, new: Any, given: int, scale: float | None) -> Any:
        if op.mode == "like" or not isinstance(old, Length):
            return new if op.mode == "like" else example(new)
        if op.mode != "size":
            return old.require()
        if scale is None:
            return given
        ratio = fractions.Fraction(scale).limit_denominator(1000)
        return found if (found := old * ratio.numerator // ratio.denominator) == new else old.require()

    lengths = map(
        length, inputs[0].shape[2:], call.outputs[0].shape[2:], (op.height, op.width), (op.scale_height, op.scale_width)
    )
    corners = "align_corners" if op.align_corners else "half_pixel"
    return [_resized(inputs[0], list(lengths), mode="linear", coordinate_transformation_mode=corners)]


@translates(AdaptiveAveragePooling)
def _adaptive_pooling(op: AdaptiveAveragePooling, call: Call, inputs: Values) -> Values | None:
    shape = call.outputs[0].shape
    return [node("GlobalAveragePool", inputs, shape)] if shape[2:] == (1, 1) else None
