"""Operators whose lengths are formulas in the shapes of other arrays, and constants that a graph holds itself.

Imported models have these. In a formula, `x1[0]` is the length of input 1 along axis 0. It is worked out when a plan is
made, so arithmetic on shapes costs nothing in a step.
"""

import ast
import base64
import binascii
import dataclasses
import functools
import math
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, INT64, DType, Shape, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, Shapes
from oarlock_engine.ir.recording.lengths import smaller
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.shape.broadcasting import Broadcast
from oarlock_engine.operators.shape.slicing import Window, Windowed
from oarlock_engine.operators.shape.views import View
from oarlock_engine.support.errors import EngineError

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": smaller,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": int,
    "sqrt": math.sqrt,
    "single": lambda number: float(np.float32(number)),
}
_LONGEST_FORMULA = 20_000


@functools.lru_cache(4096)
def _parsed(formulas: str) -> ast.expr:
    if len(formulas) > _LONGEST_FORMULA:
        raise ValueError("it is too long")
    return ast.parse(f"[{formulas}]", mode="eval").body


def _value(tree: ast.expr, shapes: Shapes) -> Any:
    """It knows only arithmetic, since a formula may come from anyone's file."""
    match tree:
        case ast.Constant(int() | float() | None as number):
            return number
        case ast.List(items):
            return [_value(item, shapes) for item in items]
        case ast.Subscript(ast.Name(name), ast.Constant(int(axis))):
            return shapes[int(name.removeprefix("x"))][axis]
        case ast.BinOp(left, sign, right) if not isinstance(left, ast.List) and not isinstance(right, ast.List):
            sides = [_value(left, shapes), _value(right, shapes)]
            is_whole = not isinstance(sign, ast.Div) and not any(isinstance(side, float) for side in sides)
            return _ARITHMETIC[type(sign)](*(sides if is_whole else map(float, sides)))
        case ast.UnaryOp(sign, operand):
            return _ARITHMETIC[type(sign)](_value(operand, shapes))
        case ast.Call(ast.Name(name), arguments):
            return FUNCTIONS[name](*(_value(each, shapes) for each in arguments))
    raise ValueError("it is not arithmetic")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Computed(Operator):
    num_args: int
    formulas: str
    """Between commas."""

    variadic = True
    reads = ("grad",)

    def computed(self, shapes: Shapes) -> list[Any]:
        try:
            return _value(_parsed(self.formulas), shapes)
        except (ValueError, SyntaxError, LookupError, ArithmeticError, TypeError, RecursionError) as error:
            raise EngineError(f"{self.formulas[:200]!r} cannot be worked out for {list(shapes)}: {error}.") from None

    def lengths(self, shapes: Shapes) -> Shape:
        lengths = tuple(self.computed(shapes))
        if any(isinstance(length, float | list | None) or length < 1 for length in lengths):
            raise EngineError(f"{self.formulas[:200]!r} gives {lengths} for {list(shapes)}, which is no shape.")
        return lengths

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        return dtypes

    def differentiable_inputs(self) -> Sequence[bool]:
        return [type(self).backward is not Operator.backward, *[False] * (self.num_args - 1)]


@register("_reshape_by")
class ReshapeBy(Computed, View):
    """The first input, in the shape that `formulas` gives."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if math.prod(shape := self.lengths(shapes)) != math.prod(shapes[0]):
            raise EngineError(f"{shapes[0]} cannot be reshaped to {shape}.")
        return [shape]


@register("_broadcast_by")
class BroadcastBy(Computed, Broadcast):
    """The first input, repeated to the shape that `formulas` gives, apart from axes for which that is 1."""

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        return {axis: length for axis, length in enumerate(self.lengths(shapes)) if length != 1}


@register("_slice_by")
class SliceBy(Computed, Windowed):
    """A window on the first input. `formulas` gives a start, a stop and a step for each leading axis."""

    def window(self, shapes: Shapes) -> Window:
        bounds = self.computed(shapes)
        if len(bounds) % 3 or len(bounds) > 3 * len(shapes[0]) or 0 in bounds[2::3]:
            raise EngineError(f"{bounds} are not the starts, stops and steps of a window on {shapes[0]}.")
        return tuple(map(slice, bounds[::3], bounds[1::3], bounds[2::3]))


@register("_values_by")
class ValuesBy(Computed):
    """A vector of the numbers that `formulas` gives."""

    dtype: DType = INT64

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(len(self.computed(shapes)),)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        numbers = self.computed([spec.shape for spec in call.inputs])
        return [call.xp.concatenate([call.xp.full(1, number, widened(self.dtype)) for number in numbers])]


@register("_arange_by")
class ArangeBy(ValuesBy):
    """0, 1, 2 and so on, as many as `formulas` gives."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self.lengths(shapes)[:1]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.arange(call.outputs[0].size)]


@register("_constant")
class Constant(Operator):
    """An array that is no weight. `data` is its bytes, compressed with zlib and written in base 64."""

    shape: Shape
    data: str
    dtype: DType = FLOAT32

    inputs = ()

    @staticmethod
    def packed(values: np.ndarray) -> str:
        return base64.b64encode(zlib.compress(np.ascontiguousarray(values).tobytes())).decode()

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if min(self.shape, default=0) < 1:
            raise EngineError(f"{self.shape} is no shape for a constant.")
        return [self.shape]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        # It goes to the device once, since a CUDA graph cannot hold a copy from the host.
        if (key := ("constant", call.device)) not in call.state:
            call.state[key] = call.device.array(self._unpacked())
        return [call.state[key].copy()]

    def _unpacked(self) -> np.ndarray:
        size = math.prod(self.shape) * self.dtype.itemsize
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(self.data), size + 1)
            return np.frombuffer(data, self.dtype).reshape(self.shape)
        except (zlib.error, binascii.Error, ValueError):
            raise EngineError(f"its data is not that of a {self.dtype} array of shape {self.shape}.") from None
