"""Functions of each element that NumPy and CuPy have, MXNet's operators lack, and that have no gradient."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir.arrays import DType
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ufunc(Operator):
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
            return [np.broadcast_shapes(*shapes)]
        except ValueError:
            raise EngineError(f"shapes {' and '.join(map(str, shapes))} do not broadcast.") from None

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [getattr(call.xp, self.function)(*inputs)]
