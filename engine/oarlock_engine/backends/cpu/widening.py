"""The float32 kernels, for arrays that a program keeps in half precision."""

import dataclasses
import functools
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.bfloat16 import narrow, widen
from oarlock_engine.backends.cpu.compiling import is_worth_compiling, over_rows
from oarlock_engine.backends.cpu.elementwise import in_memory_order
from oarlock_engine.backends.kernel import Kernel, Site, Work
from oarlock_engine.backends.staging import StagingKernel
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT32, HALF_DTYPES, Array, Spec, laid_out, widened


def in_single_precision(site: Site[Any]) -> Site[Any] | None:
    """None if it has nothing to widen, or too little to be worth it."""
    specs = (*site.inputs, *site.outputs)
    if not is_worth_compiling(sum(spec.size for spec in specs if spec.dtype in HALF_DTYPES)):
        return None
    inputs, outputs = (
        tuple(Spec(shape, widened(dtype)) for shape, dtype in each) for each in (site.inputs, site.outputs)
    )
    is_rounded = all(spec.dtype == BFLOAT16 for spec in site.inputs)
    return dataclasses.replace(site, inputs=inputs, outputs=outputs, rounds_products=is_rounded)


class WidenedKernel(StagingKernel):
    def __init__(self, site: Site[Any], inner: Kernel[Any]) -> None:
        self._specs, self._layouts = (*site.inputs, *site.outputs), (*inner.input_layouts, *inner.output_layouts)
        halves = {at: Spec((spec.size,), FLOAT32) for at, spec in enumerate(self._specs) if spec.dtype in HALF_DTYPES}
        super().__init__(site, inner, halves)
        self.input_layouts, self.output_layouts = inner.input_layouts, inner.output_layouts

    def _stand_in(self, at: int, room: Array) -> Array:
        return laid_out(room, self._specs[at].shape, self._layouts[at])

    def _copying(self, at: int, target: Array, source: Array) -> Work:
        source, target = (in_memory_order(array, self._layouts[at]) for array in (source, target))
        if source.dtype == BFLOAT16:
            return over_rows(widen, [source.view(np.uint16), target])
        if target.dtype == BFLOAT16:
            return over_rows(narrow, [source, target.view(np.uint16)])
        return functools.partial(np.copyto, target, source, casting="unsafe")
