"""Sixteen float32 values as one Numba value, which LLVM keeps in whatever vector registers the CPU has.

Numba vectorises simple loops by itself, but will not hold a tile of sums in registers. Nothing here checks bounds.
Numba's disk cache does not notice edits to this file: after one, delete the `__pycache__` beside it.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT32 = ir.IntType(32)
_ALIGNMENT = 4


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _repeated(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, WIDTH)
    first = builder.insert_element(vector(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, vector(ir.Undefined), ir.VectorType(_INT32, WIDTH)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, *offsets: Any) -> Any:
    pointer = context.make_array(array_type)(context, builder, array).data
    for offset in offsets:
        pointer = builder.gep(pointer, [offset])
    return pointer


def _vector_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature.args[0], *args[:2]), _VECTOR.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(_INT32, WIDTH)(list(range(WIDTH)))
    return builder.icmp_signed("<", positions, _repeated(builder, builder.trunc(count, _INT32)))


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _lanes(types.float32), lambda context, builder, signature, args: _repeated(builder, args[0])


@intrinsic
def splat_at(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row + column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeated(builder, builder.load(_address(context, builder, array, *args)))

    return _lanes(array, types.int64, types.int64), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """The next `count` values of a contiguous array, or `WIDTH` if that is fewer. Other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, result = _vector_address(context, builder, signature, args), cgutils.alloca_once(builder, _VECTOR)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=_ALIGNMENT), result)
            with part:
                operands = [address, _INT32(_ALIGNMENT), _first(builder, args[2]), _VECTOR(None)]
                builder.store(_call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _VECTOR, operands), result)
        return builder.load(result)

    return _lanes(array, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _vector_address(context, builder, signature, args)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(args[3], address, align=_ALIGNMENT)
            with part:
                operands = [args[3], address, _INT32(_ALIGNMENT), _first(builder, args[2])]
                _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), operands)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, _lanes), generate


@intrinsic
def multiply_add(typing: Any, first: Any, second: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _VECTOR, list(args))

    return _lanes(_lanes, _lanes, _lanes), generate


@intrinsic
def where_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """A NaN on the left counts as greater, so that a running maximum passes it on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        return builder.select(builder.or_(builder.fcmp_ordered(">", *args[:2]), is_nan), *args[2:])

    return _lanes(_lanes, _lanes, _lanes, _lanes), generate


@intrinsic
def where_equal(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", *args[:2]), *args[2:])

    return _lanes(_lanes, _lanes, _lanes, _lanes), generate


def _define_arithmetic(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    overload(function, inline="always")(
        lambda left, right: (lambda left, right: apply(left, right)) if left == right == _lanes else None
    )


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.mul, "fmul")
