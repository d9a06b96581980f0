"""Sixteen float32 values as one Numba value, which LLVM keeps in whatever vector registers the CPU has.

Numba vectorises simple loops by itself, but will not hold a tile of sums in registers. Nothing here checks bounds.
The `emit_` functions write LLVM's code for other intrinsics; a `count` of None there means a whole vector.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Pointer: TypeAlias = Any
Lanes: TypeAlias = Any
WIDTH = 16
VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
INT32 = ir.IntType(32)
FLOATS = types.CPointer(types.float32)
PATCH_VECTORS = 36
_ALIGNMENT = 4


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


class _TruthsType(types.Type):
    """What comparing lanes gives."""

    def __init__(self) -> None:
        super().__init__(name="truths")


LANES, TRUTHS = _LanesType(), _TruthsType()


@register_model(_LanesType)
@register_model(_TruthsType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR if numba_type == LANES else ir.VectorType(ir.IntType(1), WIDTH))


def repeated(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, WIDTH)
    first = builder.insert_element(vector(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, vector(ir.Undefined), ir.VectorType(INT32, WIDTH)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Of `args[0][args[1]]`, for a contiguous array or a pointer."""
    owner, start = signature.args[0], args[0]
    if isinstance(owner, types.Array):
        start = context.make_array(owner)(context, builder, start).data
    return builder.gep(start, [args[1]])


def _first(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(INT32, WIDTH)(list(range(WIDTH)))
    return builder.icmp_signed("<", positions, repeated(builder, builder.trunc(count, INT32)))


def emit_call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args)


def emit_load(builder: Any, address: Any, count: Any = None) -> Any:
    address = builder.bitcast(address, VECTOR.as_pointer())
    if count is None:
        return builder.load(address, align=_ALIGNMENT)
    result = cgutils.alloca_once(builder, VECTOR)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=_ALIGNMENT), result)
        with part:
            operands = [address, INT32(_ALIGNMENT), _first(builder, count), VECTOR(None)]
            builder.store(emit_call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", VECTOR, operands), result)
    return builder.load(result)


def emit_store(builder: Any, address: Any, value: Any, count: Any = None) -> None:
    address = builder.bitcast(address, VECTOR.as_pointer())
    if count is None:
        builder.store(value, address, align=_ALIGNMENT)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True) as (whole, part):
        with whole:
            builder.store(value, address, align=_ALIGNMENT)
        with part:
            operands = [value, address, INT32(_ALIGNMENT), _first(builder, count)]
            emit_call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), operands)


def emit_multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{WIDTH}f32", VECTOR, [first, second, addend])


def emit_prefetch(builder: Any, address: Any) -> None:
    for_reading_soon = [INT32(0), INT32(3), INT32(1)]
    emit_call(
        builder, "llvm.prefetch.p0", ir.VoidType(), [builder.bitcast(address, cgutils.voidptr_t), *for_reading_soon]
    )


def whole_lanes(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@intrinsic
def at(typing: Any, array: Any, offset: Any) -> Any:
    """A pointer to an element. It does not keep the array alive, so use it only on a function's arguments."""
    return types.CPointer(array.dtype)(array, types.int64), _address


@intrinsic
def patch(typing: Any) -> Any:
    """A pointer to `PATCH_VECTORS` vectors on the stack."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once(builder, VECTOR, PATCH_VECTORS), VECTOR.element.as_pointer())

    return FLOATS(), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return LANES(types.float32), lambda context, builder, signature, args: repeated(builder, args[0])


@intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """The next `count` values of a contiguous array, or `WIDTH` if that is fewer. Other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, _address(context, builder, signature, args), args[2])

    return LANES(array, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_store(builder, _address(context, builder, signature, args), args[3], args[2])

    return types.none(array, types.int64, types.int64, LANES), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """A hint, which may point anywhere."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, _address(context, builder, signature, args))

    return types.none(array, types.int64), generate


@intrinsic
def multiply_add(typing: Any, first: Any, second: Any, addend: Any) -> Any:
    return LANES(LANES, LANES, LANES), lambda context, builder, signature, args: emit_multiply_add(builder, *args)


@intrinsic
def where_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """A NaN on the left counts as greater, so that a running maximum passes it on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        return builder.select(builder.or_(builder.fcmp_ordered(">", *args[:2]), is_nan), *args[2:])

    return LANES(LANES, LANES, LANES, LANES), generate


@intrinsic
def where_equal(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", *args[:2]), *args[2:])

    return LANES(LANES, LANES, LANES, LANES), generate


@intrinsic
def first_lanes(typing: Any, count: Any) -> Any:
    return TRUTHS(types.int64), lambda context, builder, signature, args: _first(builder, args[0])


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A number stands for itself in every lane."""
    return [
        repeated(builder, context.cast(builder, value, kind, types.float32))
        if isinstance(kind, types.Number)
        else value
        for kind, value in zip(kinds, values)
    ]


@intrinsic
def where(typing: Any, truths: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*_as_vectors(context, builder, signature.args, args))

    return LANES(TRUTHS, then, otherwise), generate


def _across(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic that makes one number of all the lanes, by halves."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = args
        while (half := vector.type.count // 2) > 0:
            places = (ir.VectorType(INT32, half)(list(range(start, start + half))) for start in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, each) for each in places))
        return builder.extract_element(vector, INT32(0))

    return intrinsic(lambda typing, lanes: (types.float32(LANES), generate))


sum_of = _across(lambda builder, left, right: builder.fadd(left, right))
largest_of = _across(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))


def _define(function: Any, result: Any, emit: Callable[..., Any], operands: int = 2, own: Any = LANES) -> None:
    """Give one of Python's operators its meaning for lanes, beside each other or beside a number."""

    def fits(*kinds: Any) -> Any:
        return result if own in kinds and all(kind == own or isinstance(kind, types.Number) for kind in kinds) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature.args, args))

    typer = (lambda only: fits(only)) if operands == 1 else (lambda left, right: fits(left, right))
    type_callable(function)(lambda context: typer)
    for kinds in itertools.product((own, types.Number), repeat=operands):
        if own in kinds:
            lower_builtin(function, *kinds)(lower)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, *sides: (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, *sides)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _form in (_name, f"i{_name}"):
        _define(getattr(operator, _form), LANES, getattr(ir.IRBuilder, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), TRUTHS, _comparison(_sign))
_define(operator.and_, TRUTHS, ir.IRBuilder.and_, own=TRUTHS)
_define(operator.neg, LANES, ir.IRBuilder.fneg, operands=1)
_define(abs, LANES, lambda builder, x: emit_call(builder, f"llvm.fabs.v{WIDTH}f32", VECTOR, [x]), operands=1)
