"""Shapes, dtypes and layouts: what is known of an array before it exists."""

import enum
import math
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import ml_dtypes
import numpy as np

from oarlock_engine.support.errors import EngineError

Array: TypeAlias = np.ndarray[Any, Any]
"""A NumPy array, or a CuPy one, which has the same interface."""
CupyArray: TypeAlias = Any
"""Where what only CuPy's have is used. It comes without annotations."""
MaybeArray: TypeAlias = Array | Any
"""An array, or None where a declaration such as an operator's `reads` says so. Readers need not test for that."""
Shape: TypeAlias = tuple[int, ...]
"""A scalar's is (), and a length of 0 means empty. While a graph's are being inferred, a length may be `UNKNOWN`."""
UNKNOWN = -1
DType: TypeAlias = np.dtype[Any]

FLOAT16 = np.dtype("float16")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")
INT32 = np.dtype("int32")
INT64 = np.dtype("int64")
HALF_DTYPES = (FLOAT16, BFLOAT16)

DTYPE_OF_FLAG: dict[int, DType] = {
    0: FLOAT32,
    1: FLOAT64,
    2: FLOAT16,
    3: np.dtype("uint8"),
    4: INT32,
    5: np.dtype("int8"),
    6: INT64,
    7: np.dtype("bool"),
    8: np.dtype("int16"),
    12: BFLOAT16,
}
"""The numbers by which MXNet's files name dtypes."""
FLAG_OF_DTYPE = {dtype: flag for flag, dtype in DTYPE_OF_FLAG.items()}


def is_complete(shape: Shape | None) -> TypeGuard[Shape]:
    """None stands for a shape of which not even the rank is known."""
    return shape is not None and UNKNOWN not in shape


def merged(one: Shape, other: Shape) -> Shape | None:
    """What the two say together, or None if they contradict each other."""
    pairs = list(zip(one, other))
    if len(one) != len(other) or any(left != right and UNKNOWN not in (left, right) for left, right in pairs):
        return None
    return tuple(map(max, pairs))


def as_dtype(value: Any) -> DType:
    """The supported dtype that `value` names."""
    try:
        dtype = np.dtype(value)
    except TypeError:
        dtype = None
    if value is None or dtype is None or dtype not in FLAG_OF_DTYPE:
        supported = ", ".join(known.name for known in FLAG_OF_DTYPE)
        raise EngineError(f"dtype {value if dtype is None else dtype.name!r} is not supported; use one of {supported}.")
    return dtype


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def widened(dtype: DType) -> DType:
    """The dtype in which to do arithmetic on `dtype`: sums of half-precision values go wrong quickly."""
    return FLOAT32 if dtype in HALF_DTYPES else dtype


def integer_bounds(dtype: DType) -> tuple[int, int]:
    """`dtype` holds every integer from the first of these to the second."""
    if is_float(dtype):
        largest = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
        return -largest, largest
    return (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def holds_integer(dtype: DType, number: float) -> bool:
    """Whether `number` is whole, and within the `integer_bounds` of `dtype`."""
    low, high = integer_bounds(dtype)
    return low <= number <= high and number == int(number)


def holding_integers(dtype: DType, largest: int) -> DType:
    """`dtype` or, if that would round an integer up to `largest`, the next of its kind that would not."""
    wider = (FLOAT32, FLOAT64) if is_float(dtype) else (INT32, INT64)
    return next((each for each in (dtype, *wider) if holds_integer(each, largest)), wider[-1])


class Layout(enum.Enum):
    """The order of an array's memory. Its shape is always the API's (NCHW); only its strides differ."""

    PLAIN = "plain"
    CHANNELS_LAST = "channels-last"


def layouts_coincide(shape: Shape) -> bool:
    return len(shape) < 3 or shape[1] == 1 or math.prod(shape[2:]) == 1


def channels_last(array: Array) -> Array:
    """An NC... array seen as N...C, which is contiguous if its layout is channels-last."""
    return array.transpose(0, *range(2, array.ndim), 1)


def layout_of(array: Array) -> Layout | None:
    """None if its memory is in neither order."""
    if array.flags.c_contiguous:
        return Layout.PLAIN
    return Layout.CHANNELS_LAST if array.ndim > 2 and channels_last(array).flags.c_contiguous else None


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> "Spec":
        return cls(tuple(array.shape), array.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def laid_out(memory: Array, shape: Shape, layout: Layout) -> Array:
    """A view with `shape` of the contiguous `memory`."""
    if layout is Layout.PLAIN or layouts_coincide(shape):
        return memory.reshape(shape)
    rank = len(shape)
    return memory.reshape(shape[0], *shape[2:], shape[1]).transpose(0, rank - 1, *range(1, rank - 1))
