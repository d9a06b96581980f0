"""The operators over regions of interest, and what they share with deformable convolution."""

import functools
import math
from typing import Any

from oarlock_engine.backends.cuda.launching import assemble, lanes_for, launch_over
from oarlock_engine.backends.kernel import Kernel, Op, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, channels_last
from oarlock_engine.operators.detection.position_sensitive import DeformablePSROIPooling
from oarlock_engine.operators.detection.regions import RegionAverage
from oarlock_engine.operators.detection.roi_align import SampledRegions
from oarlock_engine.operators.detection.roi_pooling import ROIPooling


class ScatteringKernel(Kernel[Op]):
    """Its backward adds atomically, in any order, so a deterministic job cannot train with it."""

    name = "cuda"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[Op]) -> bool:
        fits = all(0 < spec.size < 2**31 for spec in site.inputs + site.outputs)
        return fits and site.is_all(FLOAT32) and not (site.deterministic and any(site.needs_grad))

    def _clearing(self, operands: Operands) -> list[Work]:
        return [
            functools.partial((target if target.flags.c_contiguous else channels_last(target)).fill, 0)
            for target, adds in zip(operands.input_grads, operands.accumulate)
            if target is not None and not adds
        ]


class _RegionKernel(ScatteringKernel[Op]):
    @classmethod
    def specimen(cls, site: Site[Op]) -> Site[Op]:
        data, *for_each_region = (spec.shape for spec in site.inputs)
        return site.resized((2, data[1], 12, 14), *((6, *shape[1:]) for shape in for_each_region))


class CudaROIPooling(_RegionKernel[ROIPooling]):
    def __init__(self, site: Site[ROIPooling]) -> None:
        super().__init__(site)
        self.input_layouts, self.output_layouts = [Layout.CHANNELS_LAST, Layout.PLAIN], [Layout.CHANNELS_LAST] * 2
        self._lanes = lanes_for(site.inputs[0].shape[1], site.outputs)
        self._source = assemble("regions", "roi_pooling", LANES=self._lanes)

    def bind_forward(self, operands: Operands) -> Work:
        (images, channels, *lengths), output = self.site.inputs[0].shape, self.site.outputs[0]
        sizes = (images, *lengths, output.shape[0], *output.shape[2:], channels)
        arguments = (*operands.inputs, *operands.outputs, float(self.op.spatial_scale), *sizes)
        return launch_over(output.size // self._lanes, self._source, "pool_regions", *arguments)

    def bind_backward(self, operands: Operands) -> Work:
        target, grad = operands.input_grads[0], operands.output_grads[0]
        sizes = (math.prod(target.shape[2:]), len(grad), math.prod(grad.shape[2:]), grad.shape[1])
        arguments = (target, operands.inputs[1], grad, operands.outputs[1], *sizes)
        return in_turn(*self._clearing(operands), launch_over(grad.size, self._source, "unpool_regions", *arguments))


class CudaRegionAverage(_RegionKernel[RegionAverage]):
    def __init__(self, site: Site[RegionAverage]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.CHANNELS_LAST, *[Layout.PLAIN] * (len(site.inputs) - 1)]
        self.output_layouts = [Layout.CHANNELS_LAST]
        op, (images, _, *lengths), (count, channels, *bins) = site.op, site.inputs[0].shape, site.outputs[0].shape
        classes, grid = op.classes([spec.shape for spec in site.inputs]), op.map_grid()
        self._lanes = lanes_for(channels // classes, site.outputs) if math.prod(grid) == 1 else 1
        self._macros: dict[str, Any] = {"MAP_ROWS": grid[0], "MAP_COLUMNS": grid[1], "PARTS": 0, "SAMPLES": 1}
        trans_std = 0.0
        if isinstance(op, SampledRegions):
            self._macros |= {"KIND": "ALIGN", "SAMPLES": max(op.sample_ratio, 0), "IS_ALIGNED": op.aligned}
        elif isinstance(op, DeformablePSROIPooling):
            parts, trans_std = 0 if op.no_trans else op.part_count, float(op.trans_std)
            self._macros |= {"KIND": "DEFORMABLE", "SAMPLES": op.sample_per_part, "PARTS": parts}
        else:
            self._macros |= {"KIND": "WHOLE_PIXELS"}
        self._geometry = (float(op.spatial_scale), trans_std, images, *lengths, count, *bins, channels, classes)

    def _launch(self, name: str, lanes: int, operands: Operands, *arrays: Array) -> Work:
        source = assemble("regions", "region_average", LANES=lanes, **self._macros)
        # Without shifts the last input is the rois again, and is not read.
        arguments = (*arrays, operands.inputs[1], operands.inputs[-1], *self._geometry)
        return launch_over(self.site.outputs[0].size // lanes, source, name, *arguments)

    def bind_forward(self, operands: Operands) -> Work:
        return self._launch("average_regions", self._lanes, operands, operands.inputs[0], operands.outputs[0])

    def bind_backward(self, operands: Operands) -> Work:
        works, grad, targets = self._clearing(operands), operands.output_grads[0], operands.input_grads
        if targets[0] is not None:
            # With one lane, a warp's atomic additions fall on neighbouring addresses.
            works.append(self._launch("spread_regions", 1, operands, targets[0], grad))
        if any(self.site.needs_grad[2:]):
            works.append(self._launch("shift_gradient", self._lanes, operands, targets[2], grad, operands.inputs[0]))
        return in_turn(*works)
