"""Bringing several arrays to one precision, as graphs converted for mixed precision do."""

from collections.abc import Sequence

from oarlock_engine.ir.arrays import DType, is_float
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError


@register("amp_multicast")
class AmpMulticast(Operator):
    """Each float input in the widest of their dtypes, or with `cast_narrow` in the narrowest."""

    num_outputs: int
    cast_narrow: bool = False

    variadic = True
    hints = ("num_args",)
    reads = ("grad",)

    def __post_init__(self) -> None:
        if self.num_outputs < 1:
            raise EngineError(f"num_outputs={self.num_outputs} must be positive.")

    def input_names(self) -> Sequence[str]:
        return [f"data_{index}" for index in range(self.num_outputs)]

    def output_names(self) -> Sequence[str]:
        return [f"output{index}" for index in range(self.num_outputs)] if self.num_outputs > 1 else ["output"]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return dtypes

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        floats = sorted(filter(is_float, dtypes), key=lambda dtype: dtype.itemsize)
        return [floats[0 if self.cast_narrow else -1] if is_float(dtype) else dtype for dtype in dtypes]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return grads
