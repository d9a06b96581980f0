"""Candidates for a sampled softmax, over classes that are sorted from the commonest."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, INT64, DType, Shape
from oarlock_engine.ir.keys import uniform
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError


@register("_sample_unique_zipfian")
class UniqueZipfian(Operator):
    """Rows of distinct classes, and the number of draws that each row took.

    A draw gives the class c with the probability log((c + 2) / (c + 1)) / log(`range_max` + 1).
    """

    inputs = ()
    outputs = ("output0", "output1")
    hints = ("ctx",)
    is_random = True

    range_max: int
    shape: Shape = ()

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if len(self.shape) != 2 or not 0 < self.shape[1] <= self.range_max:
            raise EngineError(f"shape={self.shape} must be rows and columns, with 1 to {self.range_max} columns.")
        return [self.shape, self.shape[:1]]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [INT64, INT64]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        """On the host, since the number of draws depends on what they give."""
        (rows, wanted), key = self.shape, call.device.to_host(call.key)
        classes, tries = np.empty(self.shape, INT64), np.empty(rows, INT64)
        for row in range(rows):
            count, firsts = wanted, np.empty(0, INT64)
            while len(firsts) < wanted:
                count *= 2
                # A float32 alone has too few values to reach every one of a million classes.
                coarse, fine = uniform(np, key, (count, rows, 2))[:, row].astype(FLOAT64).T
                draws = np.expm1((coarse + fine * 2.0**-24) * math.log(self.range_max + 1)).astype(INT64)
                firsts = np.sort(np.unique(draws % self.range_max, return_index=True)[1])[:wanted]
            classes[row], tries[row] = draws[firsts] % self.range_max, firsts[-1] + 1
        return [call.device.array(classes), call.device.array(tries)]
