"""The layers with weights: a library does the products, and our kernels the bias."""

from typing import Any

import numpy as np

from oarlock_engine.arrays import Array, Layout, Spec
from oarlock_engine.kernels.base import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.kernels.cuda import cublas, cudnn
from oarlock_engine.kernels.cuda.launching import TUNED_DTYPES, Columns, assemble
from oarlock_engine.operators.convolution import Deconvolution, FilterLayer
from oarlock_engine.operators.dense import FullyConnected

_PLANS_TIMED = 4


class _LayerKernel(Kernel[Any]):
    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        return site.inputs[0].dtype in TUNED_DTYPES and site.outputs[0].size < 2**31 and site.inputs[0].size < 2**31

    def __init__(self, site: Site[Any], channels: int) -> None:
        super().__init__(site)
        self._columns = Columns(site.outputs[0], channels)
        self.backward_scratch = [self._columns.partials]
        self.reads = self.reads._replace(inputs=tuple(index for index in (0, 1) if site.needs_grad[1 - index]))
        self._source = assemble("columns", "bias", T=site.outputs[0].dtype, LANES=self._columns.lanes)

    def _adding_bias(self, operands: Operands) -> list[Work]:
        return [
            self._columns.over_rows(self._source, "add_bias", operands.outputs[0], bias) for bias in operands.inputs[2:]
        ]

    def _summing_bias(self, operands: Operands) -> list[Work]:
        if not any(self.site.needs_grad[2:]):
            return []
        columns, grad, partials = self._columns, operands.output_grads[0], operands.scratch[0]
        return [
            columns.over_rows(self._source, "sum_gradient", grad, partials),
            columns.over_channels(
                self._source, "finish_gradient", partials, operands.input_grads[2], columns.parts, columns.channels
            ),
        ]


class CublasFullyConnected(_LayerKernel):
    name = "cublas"

    def __init__(self, site: Site[FullyConnected]) -> None:
        super().__init__(site, site.op.num_hidden)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self._matrix = site.op.matrix_shape(site.inputs[0].shape)

    def bind_forward(self, operands: Operands) -> Work:
        data, weight = operands.inputs[0].reshape(self._matrix), operands.inputs[1]
        output = operands.outputs[0].reshape(-1, self.op.num_hidden)
        return in_turn(cublas.product(data, weight, output, transpose_right=True), *self._adding_bias(operands))

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), (data_grad, weight_grad) = operands.inputs[:2], operands.input_grads[:2]
        grad = operands.output_grads[0].reshape(-1, self.op.num_hidden)
        works = self._summing_bias(operands)
        if weight_grad is not None:
            works.append(cublas.product(grad, data.reshape(self._matrix), weight_grad, transpose_left=True))
        if data_grad is not None:
            works.append(cublas.product(grad, weight, data_grad.reshape(self._matrix)))
        return in_turn(*works)


class CudnnConvolution(_LayerKernel):
    name = "cudnn"

    @classmethod
    def knobs(cls, site: Site[FilterLayer]) -> dict[str, int]:
        wanted = {"output": True, "data": site.needs_grad[0], "weight": site.needs_grad[1]}
        return {product: _PLANS_TIMED for product, needed in wanted.items() if needed}

    def __init__(self, site: Site[FilterLayer]) -> None:
        super().__init__(site, site.op.num_filter)
        self.input_layouts, self.output_layouts = [Layout.CHANNELS_LAST] * len(site.inputs), [Layout.CHANNELS_LAST]
        data, weight = site.inputs[:2]
        # A transposed convolution is a convolution from its output to its input.
        transposed = isinstance(site.op, Deconvolution)
        self._roles: dict[str, Any] = (
            {"data": "responses", "output": "image"} if transposed else {"data": "image", "output": "responses"}
        )
        shapes = {self._roles["data"]: data.shape, self._roles["output"]: site.outputs[0].shape, "weight": weight.shape}
        windows = site.op.filtering(data.shape).windows
        problem = cudnn.Problem(
            site.device.index, data.dtype, windows=windows, deterministic=site.deterministic, **shapes
        )
        self._products = {
            product: cudnn.Product(problem, self._roles.get(product, "weight"), site.tuning.get(product, 0))
            for product in self.knobs(site)
        }
        sizes = {product: max(chosen.workspace_bytes, 1) for product, chosen in self._products.items()}
        self.forward_scratch = [Spec((sizes.pop("output"),), np.dtype("uint8"))]
        self.backward_scratch = [*self.backward_scratch, Spec((max(sizes.values(), default=1),), np.dtype("uint8"))]

    def _bind(self, product: str, operands: Operands, data: Array, weight: Array, output: Array) -> Work:
        arrays = {self._roles["data"]: data, self._roles["output"]: output, "weight": weight}
        return self._products[product].bind(operands.scratch[-1], **arrays)

    def bind_forward(self, operands: Operands) -> Work:
        return in_turn(
            self._bind("output", operands, operands.inputs[0], operands.inputs[1], operands.outputs[0]),
            *self._adding_bias(operands),
        )

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), (data_grad, weight_grad) = operands.inputs[:2], operands.input_grads[:2]
        grad = operands.output_grads[0]
        works = self._summing_bias(operands)
        if weight_grad is not None:
            works.append(self._bind("weight", operands, data, weight_grad, grad))
        if data_grad is not None:
            works.append(self._bind("data", operands, data_grad, weight, grad))
        return in_turn(*works)
