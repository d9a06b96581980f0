"""Operators whose shapes have no special codes, so that 0 is a length. They are what composites expand to."""

import dataclasses
import math

from oarlock_engine.ir.arrays import Shape
from oarlock_engine.ir.operator import Shapes
from oarlock_engine.operators.shape.broadcasting import Broadcast
from oarlock_engine.operators.shape.views import View
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExactReshape(View):
    name = "reshape"

    shape: Shape

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if math.prod(self.shape) != math.prod(shapes[0]) or min(self.shape, default=0) < 0:
            raise EngineError(f"an array of shape {shapes[0]} cannot take the shape {self.shape}.")
        return [self.shape]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExactBroadcast(Broadcast):
    """Its input has as many axes as `shape`."""

    name = "broadcast_to"

    shape: Shape

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        return dict(enumerate(self.shape))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Beside(View):
    """Its first input. The second, which nothing else reads, thereby stays in the graph."""

    name = "beside"
    inputs = ("data", "unused")
    no_gradient = any_dtype = ("unused",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]
