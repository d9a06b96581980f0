"""Deformable convolution: our kernels gather and spread the samples, and cuBLAS multiplies them."""

import functools
import math
from collections.abc import Iterator

import cupy

from oarlock_engine.backends.cuda import cublas
from oarlock_engine.backends.cuda.convolution import specimen_image
from oarlock_engine.backends.cuda.launching import assemble, lanes_for, launch_over
from oarlock_engine.backends.cuda.regions import ScatteringKernel
from oarlock_engine.backends.kernel import Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, MaybeArray, Spec, channels_last
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.nn.deformable import Deformable

MOST_SAMPLES = 2**25
"""How many values of the matrix of samples exist at a time."""
_ALIGNED_WINDOWS = 64
"""A part has a multiple of this many, so that each starts at an address that suits cuBLAS."""


def _rows(array: Array) -> Array:
    return channels_last(array).reshape(-1, array.shape[1])


def _filters(weight: Array) -> Array:
    return channels_last(weight).reshape(len(weight), -1)


class CudaDeformable(ScatteringKernel[Deformable]):
    @classmethod
    def serves(cls, site: Site[Deformable]) -> bool:
        return super().serves(site) and site.op.num_group == 1

    @classmethod
    def specimen(cls, site: Site[Deformable]) -> Site[Deformable]:
        return site.resized(specimen_image(site.op, site.inputs[0].shape))

    def __init__(self, site: Site[Deformable]) -> None:
        super().__init__(site)
        op, data = site.op, site.inputs[0]
        self.input_layouts, self.output_layouts = [Layout.CHANNELS_LAST] * len(site.inputs), [Layout.CHANNELS_LAST]
        windows, depth = op.windows(data.shape), data.shape[1] * math.prod(op.kernel)
        self._windows = data.shape[0] * math.prod(windows.counts)
        step = min(max(MOST_SAMPLES // depth // _ALIGNED_WINDOWS, 1) * _ALIGNED_WINDOWS, self._windows)
        self.forward_scratch = [Spec((step, depth), FLOAT32), cublas.WORKSPACE]
        self.backward_scratch = [*self.forward_scratch, Spec((op.num_filter, depth), FLOAT32)]
        self._sizes = (*windows.lengths, *windows.counts, data.shape[1])
        self._lanes = lanes_for(data.shape[1] // op.num_deformable_group, [data])
        self._macros = {"GROUPS": op.num_deformable_group, "IS_MODULATED": op.is_modulated}
        for name in ("kernel", "stride", "dilate", "pad"):
            self._macros |= {f"{name.upper()}_{axis}": value for axis, value in zip("YX", getattr(windows, name))}

    def _parts(self, operands: Operands) -> Iterator[tuple[slice, Array]]:
        """Some windows at a time, and the matrix for their samples."""
        patches = operands.scratch[0]
        for start in range(0, self._windows, len(patches)):
            yield slice(start, start + len(patches)), patches[: self._windows - start]

    def _launch(self, name: str, lanes: int, operands: Operands, part: slice, *arguments: MaybeArray) -> Work:
        """The last of `arguments` is the matrix of samples. Without a mask, the offsets are passed in its place."""
        patches, source = arguments[-1], assemble("deformable", LANES=lanes, **self._macros)
        offsets, masks = operands.inputs[1], operands.inputs[self.op.weight_index - 1]
        geometry = (offsets, masks, part.start, len(patches), *self._sizes)
        return launch_over(patches.size // lanes, source, name, *arguments, *geometry)

    def bind_forward(self, operands: Operands) -> Work:
        output, filters, works = _rows(operands.outputs[0]), _filters(operands.inputs[self.op.weight_index]), []
        for part, patches in self._parts(operands):
            works.append(self._launch("gather_patches", self._lanes, operands, part, operands.inputs[0], patches))
            works.append(cublas.product(patches, filters.T, output[part], operands.scratch[1]))
        if not self.op.no_bias:
            works.append(functools.partial(cupy.add, output, operands.inputs[-1], out=output))
        return in_turn(*works)

    def bind_backward(self, operands: Operands) -> Work:
        data, filters = operands.inputs[0], _filters(operands.inputs[self.op.weight_index])
        targets = dict(zip(self.op.input_names(), operands.input_grads))
        wanted = {name for name, target in targets.items() if target is not None}
        grad, works = _rows(operands.output_grads[0]), self._clearing(operands)
        if "bias" in wanted:
            works.append(lambda: cupy.add(targets["bias"], total(grad, 0), out=targets["bias"]))
        for part, patches in self._parts(operands):
            if "weight" in wanted:
                weight_grad, term = _filters(targets["weight"]), operands.scratch[2]
                works.append(self._launch("gather_patches", self._lanes, operands, part, data, patches))
                works.append(cublas.product(grad[part].T, patches, term, operands.scratch[1]))
                works.append(functools.partial(cupy.add, weight_grad, term, out=weight_grad))
            if wanted - {"weight", "bias"}:
                works.append(cublas.product(grad[part], filters, patches, operands.scratch[1]))
            if "data" in wanted:
                works.append(self._launch("spread_patches", 1, operands, part, targets["data"], patches))
            if wanted & {"offset", "mask"}:
                arguments = (targets["offset"], targets.get("mask"), data, patches)
                works.append(self._launch("sample_gradients", self._lanes, operands, part, *arguments))
        return in_turn(*works)
