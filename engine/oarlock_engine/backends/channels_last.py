"""Tuned kernels for an operator whose `layout` puts the channels last.

An NHWC array is the same memory as an NCHW one with channels-last strides, which those kernels already prefer.
"""

import dataclasses
import functools
from typing import Any

from oarlock_engine.backends.kernel import Kernel, Site, Work
from oarlock_engine.backends.staging import StagingKernel
from oarlock_engine.ir.arrays import Array, Layout, layouts_coincide
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.nn.windows import LaidOutOperator


def with_channels_first(site: Site[LaidOutOperator]) -> Site[LaidOutOperator]:
    inputs, outputs = (
        tuple(spec._replace(shape=site.op.inner_shape(spec.shape)) if len(spec.shape) > 2 else spec for spec in specs)
        for specs in (site.inputs, site.outputs)
    )
    layouts = (Layout.CHANNELS_LAST, *[Layout.PLAIN] * (len(inputs) - 1))
    op = dataclasses.replace(site.op, layout=None)
    return dataclasses.replace(site, op=op, inputs=inputs, outputs=outputs, layouts=layouts)


class ChannelsLastKernel(StagingKernel):
    """Runs `inner` on views. An array that it wants in the other order, such as a weight, goes through scratch."""

    def __init__(self, site: Site[LaidOutOperator], inner: Kernel[Any]) -> None:
        specs, layouts = (*inner.site.inputs, *inner.site.outputs), (*inner.input_layouts, *inner.output_layouts)
        staged = {
            at: spec
            for at, (spec, layout) in enumerate(zip(specs, layouts))
            if layout is Layout.PLAIN and not layouts_coincide(spec.shape)
        }
        super().__init__(site, inner, staged)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)

    def _views(self, arrays: Arrays) -> Arrays:
        return self.op.inner(arrays)

    def _copying(self, at: int, target: Array, source: Array) -> Work:
        return functools.partial(self.site.device.xp.copyto, target, source)
