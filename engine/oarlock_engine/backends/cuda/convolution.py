"""Convolution and Deconvolution: cuDNN does the products, and our kernels the bias."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda import cudnn
from oarlock_engine.backends.cuda.bias import Bias
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Tuning, Work, in_turn
from oarlock_engine.ir.arrays import Array, Layout, Shape, Spec
from oarlock_engine.operators.nn.convolution import Convolution, Deconvolution

Filter = Convolution | Deconvolution


def specimen_image(op: Any, data: Shape) -> Shape:
    """Two images with room for a few of a filter's windows."""
    rank = len(op.kernel)
    axes = zip(op.kernel, op.stride or (1,) * rank, op.dilate or (1,) * rank, op.pad or (0,) * rank)
    if isinstance(op, Deconvolution):
        return (2, data[1], *(data[2:] if any(op.target_shape) else (5 + 2 * pad for *_, pad in axes)))
    steps = 6 if rank < 3 else 2
    return (2, data[1], *((taps - 1) * gap + 1 + steps * stride for taps, stride, gap, _ in axes))


def _roles(op: Filter) -> dict[str, Any]:
    """What cuDNN calls each array. A transposed convolution is a convolution from its output to its input."""
    data, output = ("responses", "image") if isinstance(op, Deconvolution) else ("image", "responses")
    return {"data": data, "weight": "weight", "output": output}


def _problem(site: Site[Filter]) -> tuple[cudnn.Problem, dict[str, cudnn.Unknown]]:
    """With the role of each array that is to be computed."""
    (data, weight, *_), roles = site.inputs, _roles(site.op)
    shapes = {roles["data"]: data.shape, roles["output"]: site.outputs[0].shape, "weight": weight.shape}
    windows = site.op.filtering(data.shape).windows
    problem = cudnn.Problem(site.device.index, data.dtype, windows=windows, deterministic=site.deterministic, **shapes)
    wanted = {"output": True, "data": site.needs_grad[0], "weight": site.needs_grad[1]}
    return problem, {product: roles[product] for product, needed in wanted.items() if needed}


class CudnnConvolution(Kernel[Filter]):
    name = "cudnn"

    @classmethod
    def serves(cls, site: Site[Filter]) -> bool:
        return site.inputs[0].dtype in TUNED_DTYPES and site.outputs[0].size < 2**31 and site.inputs[0].size < 2**31

    @classmethod
    def specimen(cls, site: Site[Filter]) -> Site[Filter]:
        # Validation then finds training's choice.
        return dataclasses.replace(site, is_train=True).resized(specimen_image(site.op, site.inputs[0].shape))

    @classmethod
    def tunings(cls, site: Site[Filter]) -> Iterator[Tuning]:
        """Every product's best; then with one product's next best; then all with their next best; and so on."""
        problem, unknowns = _problem(site)
        ranked = {product: cudnn.fastest_first(site.device, problem, role) for product, role in unknowns.items()}
        yield (best := {product: configs[0] for product, configs in ranked.items()})
        for rank in range(1, max(map(len, ranked.values()))):
            changes = {product: configs[rank] for product, configs in ranked.items() if rank < len(configs)}
            yield from (best | {product: config} for product, config in changes.items() if len(changes) > 1)
            yield best | changes

    def __init__(self, site: Site[Filter]) -> None:
        super().__init__(site)
        self._bias = Bias(site.outputs[0], site.op.num_filter)
        self.reads = self.reads._replace(inputs=tuple(index for index in (0, 1) if site.needs_grad[1 - index]))
        self.input_layouts, self.output_layouts = [Layout.CHANNELS_LAST] * len(site.inputs), [Layout.CHANNELS_LAST]
        self._roles, (problem, unknowns) = _roles(site.op), _problem(site)
        configs = {product: cudnn.Config.from_json(fields) for product, fields in site.tuning.items()}
        self._products = {
            product: cudnn.product(problem, role, configs.get(product)) for product, role in unknowns.items()
        }
        sizes = {product: max(chosen.workspace_bytes, 1) for product, chosen in self._products.items()}
        self.forward_scratch = [Spec((sizes.pop("output"),), np.dtype("uint8"))]
        self.backward_scratch = [self._bias.partials, Spec((max(sizes.values(), default=1),), np.dtype("uint8"))]

    def _bind(self, product: str, operands: Operands, data: Array, weight: Array, output: Array) -> Work:
        arrays = {self._roles["data"]: data, self._roles["output"]: output, "weight": weight}
        return self._products[product].bind(operands.scratch[-1], **arrays)

    def bind_forward(self, operands: Operands) -> Work:
        return in_turn(
            self._bind("output", operands, operands.inputs[0], operands.inputs[1], operands.outputs[0]),
            *(self._bias.add(operands.outputs[0], bias) for bias in operands.inputs[2:]),
        )

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), (data_grad, weight_grad) = operands.inputs[:2], operands.input_grads[:2]
        grad, partials, works = operands.output_grads[0], operands.scratch[0], []
        if any(self.site.needs_grad[2:]):
            works += [self._bias.start_sum(grad, partials), self._bias.finish_sum(partials, operands.input_grads[2])]
        if weight_grad is not None:
            works.append(self._bind("weight", operands, data, weight_grad, grad))
        if data_grad is not None:
            works.append(self._bind("data", operands, data_grad, weight, grad))
        return in_turn(*works)
