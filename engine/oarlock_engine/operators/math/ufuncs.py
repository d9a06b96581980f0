"""Functions of each element that NumPy and CuPy have, and `mx.nd`'s operators lack."""

import dataclasses
from collections.abc import Sequence

from oarlock_engine.ir.arrays import DType
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.operators.shape.broadcasting import broadcast_shapes
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ufunc(Operator):
    """One that has no gradient."""

    name = "ufunc"
    variadic = True

    num_args: int
    function: str
    dtype: DType

    @property
    def title(self) -> str:
        return self.function

    def output_shapes(self, shapes: Shapes) -> Shapes:
        try:
            return [broadcast_shapes(*shapes)]
        except ValueError as error:
            raise EngineError(str(error)) from None

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [getattr(call.xp, self.function)(*inputs)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arctan2(Operator):
    name = "arctan2"
    inputs = ("y", "x")
    reads = ("grad", "inputs")
    same_shape = has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.arctan2(*inputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        y, x = inputs
        scaled = grads[0] / (x * x + y * y)
        return [scaled * x, -scaled * y]
