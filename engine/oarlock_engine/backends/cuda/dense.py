"""FullyConnected, alone or with its ReLU or GELU."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda import cublas, cublas_lt
from oarlock_engine.backends.cuda.bias import Bias
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.nn.dense import FullyConnected
from oarlock_engine.operators.nn.fused_layers import ActivatedDense


def _dense_of(op: Any) -> FullyConnected:
    return op.dense if isinstance(op, ActivatedDense) else op


class CublasDense(Kernel[Any]):
    """A half-precision layer's float32 inputs are rounded in one launch, and cuBLAS writes their gradients whole."""

    name = "cublas"
    accumulates = rounds_inputs = True

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        dtype, specs = site.outputs[0].dtype, site.inputs + site.outputs
        return dtype in TUNED_DTYPES and all(spec.size < 2**31 and spec.dtype in (dtype, FLOAT32) for spec in specs)

    @classmethod
    def specimen(cls, site: Site[Any]) -> Site[Any]:
        # What cuBLAS and our kernels do depends on a length's alignment.
        depth, width = (64 + length % 8 for length in reversed(site.inputs[1].shape))
        dense = dataclasses.replace(_dense_of(site.op), num_hidden=width)
        op = dataclasses.replace(site.op, dense=dense) if isinstance(site.op, ActivatedDense) else dense
        return site.resized((24, depth), op=op)

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        dense, (output,) = _dense_of(site.op), site.outputs
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self._matrix, self._width = dense.matrix_shape(site.inputs[0].shape), dense.num_hidden
        self._bias = Bias(output, dense.num_hidden, "dense")
        self._activates = isinstance(site.op, ActivatedDense)
        self._is_gelu = self._activates and getattr(site.op.activation, "act_type", None) == "gelu"
        self._rounded = [at for at, spec in enumerate(site.inputs) if spec.dtype != output.dtype]
        self._keeps_linear = self._is_gelu and any(site.needs_grad)
        self.saved = [Spec(site.inputs[at].shape, output.dtype) for at in self._rounded] + [output] * self._keeps_linear
        factors = tuple(at for at in (0, 1) if site.needs_grad[1 - at] and at not in self._rounded)
        self.reads = BackwardReads(True, factors, (0,) * (self._activates and not self._is_gelu))
        self.forward_scratch = [cublas.WORKSPACE]
        self.backward_scratch = [cublas.WORKSPACE, self._bias.partials, *[output] * self._activates]

    def _narrow_inputs(self, operands: Operands) -> list[Array]:
        rounded = dict(zip(self._rounded, operands.saved))
        data, *others = (rounded.get(at, array) for at, array in enumerate(operands.inputs))
        return [None if data is None else data.reshape(self._matrix), *others]

    def _rounding(self, operands: Operands) -> list[Work]:
        if not self._rounded:
            return []
        pairs: list[tuple[Any, Any, Any]] = [
            (operands.inputs[at], target, np.int64(target.size)) for at, target in zip(self._rounded, operands.saved)
        ]
        packs = max(target.size for _, target, _ in pairs) // 4
        pairs += [(None, None, np.int64(0))] * (3 - len(pairs))
        return [launch_over(packs, self._bias.source, "round_inputs", *(each for pair in pairs for each in pair))]

    def _activating(self, linear: Array, output: Array) -> list[Work]:
        packs = output.size // self._bias.columns.lanes
        arguments = (linear, output, self._is_gelu, np.int64(packs))
        return [launch_over(packs, self._bias.source, "activate", *arguments)] if self._activates else []

    def _computing(self, inputs: list[Array], linear: Array, output: Array, workspace: Array) -> list[Work]:
        data, weight, *bias = inputs
        biasing = [self._bias.add(linear, each) for each in bias]
        return [cublas.product(data, weight.T, linear, workspace), *biasing, *self._activating(linear, output)]

    def bind_forward(self, operands: Operands) -> Work:
        (output,), (workspace,) = operands.outputs, operands.scratch
        linear = (operands.saved[-1] if self._keeps_linear else output).reshape(-1, self._width)
        inputs = self._narrow_inputs(operands)
        return in_turn(*self._rounding(operands), *self._computing(inputs, linear, output, workspace))

    def bind_backward(self, operands: Operands) -> Work:
        data, weight, *_ = self._narrow_inputs(operands)
        (data_grad, weight_grad, *bias_grad), adds = operands.input_grads, operands.accumulate
        (workspace, partials, *through), grad, bias, works = operands.scratch, operands.output_grads[0], self._bias, []
        wants_bias = any(self.site.needs_grad[2:])
        if self._activates:
            linear = operands.saved[-1] if self._is_gelu else operands.outputs[0]
            arguments = (grad, linear, grad := through[0], partials, self._is_gelu)
            works.append(bias.columns.over_rows(bias.source, "through_activation", *arguments))
        elif wants_bias:
            works.append(bias.start_sum(grad, partials))
        if wants_bias:
            works.append(bias.finish_sum(partials, bias_grad[0], adds[2]))
        grad = grad.reshape(-1, self._width)
        if weight_grad is not None:
            works.append(cublas.product(grad.T, data, weight_grad, workspace, adds=adds[1]))
        if data_grad is not None:
            works.append(cublas.product(grad, weight, data_grad.reshape(self._matrix), workspace, adds=adds[0]))
        return in_turn(*works)


class CublasLtDense(CublasDense):
    """The bias is added as the product is written, and so is a ReLU applied."""

    name = "cublaslt"

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        # Its epilogues are for matrices, and not for vectors.
        dense = _dense_of(site.op)
        lengths = (*dense.matrix_shape(site.inputs[0].shape), dense.num_hidden)
        return super().serves(site) and not dense.no_bias and min(lengths) > 1

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        device, dtype = site.device, site.outputs[0].dtype
        self._rectifies = self._activates and not self._is_gelu and cublas_lt.relu_keeps_nan(device, dtype)
        self._product = cublas_lt.biased_product(device.index, dtype, *self._matrix, self._width, self._rectifies)

    def _computing(self, inputs: list[Array], linear: Array, output: Array, workspace: Array) -> list[Work]:
        data, weight, bias = inputs
        activating = [] if self._rectifies else self._activating(linear, output)
        return [self._product.bind(data, weight, bias, linear, workspace), *activating]
