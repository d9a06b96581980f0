"""Elementary functions and dropout's draws, on lanes. The C library's take one value at a time.

Each is within a few units of the last place. Its polynomial is fitted here, to the function in float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from oarlock_engine.backends.cpu.lanes import (
    INT32,
    LANES,
    VECTOR,
    WIDTH,
    Lanes,
    emit_call,
    emit_multiply_add,
    multiply_add,
    repeated,
    splat,
    where,
)
from oarlock_engine.ir.keys import FIRST_MULTIPLIER, GOLDEN_GAMMA, SECOND_MULTIPLIER

_INTEGERS, _WORDS = ir.VectorType(INT32, WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
_FRACTION_BITS, _EXPONENT_OF_ONE = 23, 127
_LOG_2 = math.log(2)
_LOG_2_HEAD = math.floor(_LOG_2 * 2**12) / 2**12
"""Its product with an exponent is exact."""
_LEAST_EXPONENT, _MOST_EXPONENT = -104.0, 89.0
_SMALLEST_NORMAL = 2.0**-126
_TAIL_END, _TAIL_PACE = 10.0, 0.4

# Reordering their sums would undo the care with which they are taken.
_exactly = numba.njit(forceinline=True, fastmath=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _of_lanes(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, x: (LANES(LANES), lambda context, builder, signature, args: emit(builder, *args)))


def _polynomial(function: Callable[[float], float], low: float, high: float, degree: int) -> Any:
    """Of an even number of terms, so that the middle of the range, where `function` may be 0 / 0, is not sampled."""
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    terms = [VECTOR([each] * WIDTH) for each in fitted.convert(kind=np.polynomial.Polynomial).coef.astype("f").tolist()]

    def emit(builder: Any, x: Any) -> Any:
        total = terms[-1]
        for term in terms[-2::-1]:
            total = emit_multiply_add(builder, total, x, term)
        return total

    return _of_lanes(emit)


def _integers(value: int) -> Any:
    return _INTEGERS([value] * WIDTH)


def _power_of_two(builder: Any, exponent: Any) -> Any:
    # Adding this leaves the biased exponent in the lowest bits, and unlike a conversion it is defined for a NaN.
    shifted = builder.fadd(exponent, VECTOR([2.0**_FRACTION_BITS + _EXPONENT_OF_ONE] * WIDTH))
    return builder.bitcast(builder.shl(builder.bitcast(shifted, _INTEGERS), _integers(_FRACTION_BITS)), VECTOR)


def _exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _INTEGERS), _integers(_FRACTION_BITS))
    return builder.sitofp(builder.sub(biased, _integers(_EXPONENT_OF_ONE)), VECTOR)


def _fraction(builder: Any, x: Any) -> Any:
    bits = builder.and_(builder.bitcast(x, _INTEGERS), _integers(2**_FRACTION_BITS - 1))
    return builder.bitcast(builder.or_(bits, _integers(_EXPONENT_OF_ONE << _FRACTION_BITS)), VECTOR)


def _built_in(name: str) -> Any:
    return _of_lanes(lambda builder, x: emit_call(builder, f"llvm.{name}.v{WIDTH}f32", VECTOR, [x]))


def _scaled_tail(t: float) -> float:
    z = (1 / t - 1) / _TAIL_PACE
    return math.erfc(z) * math.exp(z * z) / t


sqrt, _rounded = _built_in("sqrt"), _built_in("rint")
_two_to_the, _exponent_of, _fraction_of = map(_of_lanes, (_power_of_two, _exponent, _fraction))
_expm1_over_x = _polynomial(lambda x: math.expm1(x) / x, -_LOG_2 / 2, _LOG_2 / 2, 5)
_atanh_over_x = _polynomial(lambda square: math.atanh(square**0.5) / square**0.5, 0, 0.03, 3)
_erf_over_x = _polynomial(lambda square: math.erf(square**0.5) / square**0.5, 0, 0.5, 5)
_tail_over_t = _polynomial(_scaled_tail, 1 / (1 + _TAIL_PACE * _TAIL_END), 1, 9)


@_exactly
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and q, such that exp(x) = 2**n * (1 + q)."""
    n = _rounded(x * (1 / _LOG_2))
    rest = multiply_add(n, splat(_LOG_2_HEAD - _LOG_2), multiply_add(n, splat(-_LOG_2_HEAD), x))
    return n, rest * _expm1_over_x(rest)


@_exactly
def exp(x: Lanes) -> Lanes:
    # Some CPUs are very slow to underflow, which every masked score would.
    vanishes = x < _LEAST_EXPONENT
    n, q = _reduced(where(vanishes, 0, where(x > _MOST_EXPONENT, _MOST_EXPONENT, x)))
    half = _rounded(n * 0.5)
    power = _two_to_the(half)
    return where(vanishes, 0, multiply_add(power, q, power) * _two_to_the(n - half))


@_exactly
def _moderate_expm1(x: Lanes) -> Lanes:
    """As if x were held between -20 and 20, beyond which the 1, or all else, is lost in rounding."""
    n, q = _reduced(where(x > 20, 20, where(x < -20, -20, x)))
    power = _two_to_the(n)
    return multiply_add(power, q, power - 1)


@_exactly
def expm1(x: Lanes) -> Lanes:
    return where(x > 20, exp(x), _moderate_expm1(x))


@_exactly
def tanh(x: Lanes) -> Lanes:
    power = _moderate_expm1(x + x)
    return power / (power + 2)


@_exactly
def sigmoid(x: Lanes) -> Lanes:
    """For gates. Below -80 it is 2e-35, and no smaller."""
    n, q = _reduced(where(x < -80, 80, where(x > 80, -80, -x)))
    power = _two_to_the(n)
    return 1 / multiply_add(power, q, power + 1)


@_exactly
def log(x: Lanes) -> Lanes:
    is_tiny = x < _SMALLEST_NORMAL
    normal = where(is_tiny, x * 2.0**24, x)
    fraction, n = _fraction_of(normal), _exponent_of(normal) - where(is_tiny, 24, 0)
    is_high = fraction > math.sqrt(2)
    fraction, n = where(is_high, fraction * 0.5, fraction), where(is_high, n + 1, n)
    ratio = (fraction - 1) / (fraction + 1)
    result = multiply_add(n, splat(_LOG_2), 2 * ratio * _atanh_over_x(ratio * ratio))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


@_exactly
def log1p(x: Lanes) -> Lanes:
    # The ratio makes up for what rounding did to the sum.
    total = x + 1
    return where(total == 1, x, log(total) * where(x > 1e8, 1, x / (total - 1)))


@_exactly
def _scaled_erfc(size: Lanes) -> Lanes:
    t = 1 / multiply_add(where(size > _TAIL_END, _TAIL_END, size), splat(_TAIL_PACE), splat(1))
    return t * _tail_over_t(t)


@_exactly
def erf(x: Lanes) -> Lanes:
    tail = exp(-x * x) * _scaled_erfc(abs(x))
    return where(x * x < 0.5, x * _erf_over_x(x * x), where(x < 0, tail - 1, 1 - tail))


@_exactly
def ndtr(x: Lanes) -> Lanes:
    """The normal distribution function. GELU's slope has the same exponential, which is then taken once."""
    tail = exp(x * -0.5 * x) * _scaled_erfc(abs(x) * math.sqrt(0.5)) * 0.5
    return where(x < 0, tail, 1 - tail)


@intrinsic
def uniform(typing: Any, key: Any, position: Any) -> Any:
    """`keys.uniform`, from this position on."""

    def words(values: Any) -> Any:
        return _WORDS([value % 2**64 for value in values])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.add(args[0], builder.mul(args[1], _WORDS.element(GOLDEN_GAMMA)))
        bits = builder.add(repeated(builder, start), words(GOLDEN_GAMMA * lane for lane in range(1, WIDTH + 1)))
        for shift, multiplier in ((30, FIRST_MULTIPLIER), (27, SECOND_MULTIPLIER)):
            mixed = builder.xor(bits, builder.lshr(bits, words([shift] * WIDTH)))
            bits = builder.mul(mixed, words([multiplier] * WIDTH))
        top = builder.trunc(builder.lshr(bits, words([40] * WIDTH)), _INTEGERS)
        return builder.fmul(builder.sitofp(top, VECTOR), VECTOR([2.0**-24] * WIDTH))

    return LANES(types.uint64, types.int64), generate
