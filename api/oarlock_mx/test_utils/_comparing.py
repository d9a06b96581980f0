"""Comparing arrays, with tolerances that suit their dtypes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_mx.ndarray.ndarray import NDArray

_FLOATS = ("float16", "float32", "float64")
_EXACT = ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64")


def on_host(value: Any) -> Any:
    return value.asnumpy() if isinstance(value, NDArray) else np.asarray(value)


def _by_dtype(values: Sequence[float], exact: Sequence[str] = _EXACT) -> dict[Any, float]:
    return {np.dtype(name): value for name, value in [*zip(_FLOATS, values), *((name, 0) for name in exact)]}


def default_dtype() -> type:
    return np.float32


def default_rtols() -> dict[Any, float]:
    return _by_dtype((1e-2, 1e-4, 1e-5))


def default_atols() -> dict[Any, float]:
    return _by_dtype((1e-1, 1e-3, 1e-20))


def default_numeric_eps() -> dict[Any, float]:
    """Steps for finite differences: powers of two, which adding rarely rounds."""
    return _by_dtype((2.0**-6, 2.0**-9, 2.0**-14), exact=())


def effective_dtype(dat: Any) -> Any:
    return np.dtype(dat.dtype)


def get_rtol(rtol: float | None = None, dtype: Any = np.float64) -> float:
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = np.float64) -> float:
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    """`rtol` and `atol`, where None means the default of the less precise array."""
    dtypes = [np.dtype(value.dtype) if hasattr(value, "dtype") else np.asarray(value).dtype for value in (x, y)]

    def chosen(given: Any, defaults: dict[Any, float]) -> float:
        table = defaults if given is None else given
        return max(table.get(dtype, 0) for dtype in dtypes) if isinstance(table, dict) else table

    return chosen(rtol, default_rtols()), chosen(atol, default_atols())


def get_tolerance(dat: Any, tol: Any, default_tol: dict[Any, float]) -> float:
    """`tol` if it is a number, or else the entry for `dat`'s dtype: in `tol`, or failing that in `default_tol`."""
    return (default_tol | (tol or {}))[effective_dtype(dat)] if tol is None or isinstance(tol, dict) else tol


def get_etol(etol: float | None = None) -> float:
    """The share of values that may differ."""
    return etol or 0


def checkShapes(a: Any, b: Any) -> None:
    if a.shape != b.shape:
        raise AssertionError(f"The shapes differ: {a.shape} and {b.shape}.")


def locationError(a: Any, b: Any, index: Any, names: Sequence[str], maxError: bool = False) -> str:
    values = f"{names[0]}={on_host(a)[index]:.8f}, {names[1]}={on_host(b)[index]:.8f}"
    return f"Location of {'maximum ' * maxError}error: {index}, {values}"


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and all the values are equal."""
    return bool(np.array_equal(on_host(a), on_host(b)))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether the two are the same memory."""
    first, second = array1._data, array2._data
    if array1._device is not array2._device or first.shape != second.shape:
        return False
    return array1._device.ask(_share_memory, first, second)() and same(array1, array2)


def _share_memory(device: Any, first: Any, second: Any) -> bool:
    return bool(device.xp.may_share_memory(first, second))


def _close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool, use_broadcast: bool) -> Any:
    if not use_broadcast:
        checkShapes(a, b)
    rtol, atol = get_tols(a, b, rtol, atol)
    return np.isclose(a, b, rtol, atol, equal_nan)


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere."""
    return bool(_close(on_host(a), on_host(b), rtol, atol, equal_nan, use_broadcast).all())


def _report(a: Any, b: Any, close: Any, tolerances: Any, names: Sequence[str], shown: int) -> str:
    a, b, close = np.atleast_1d(*np.broadcast_arrays(a, b, close))
    places = np.argwhere(~close)
    head = f"{names[0]} and {names[1]} differ in {len(places)} of {close.size} values"
    lines = [f"  at {index}: {a[index]} and {b[index]}" for index in map(tuple, places[:shown].tolist())]
    return "\n".join([f"{head} (rtol={tolerances[0]}, atol={tolerances[1]}):", *lines])


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Raise an AssertionError that lists the first `mismatches[0]` differences, unless `almost_equal`."""
    a, b = on_host(a), on_host(b)
    close = _close(a, b, rtol, atol, equal_nan, use_broadcast)
    if not close.all():
        raise AssertionError(_report(a, b, close, get_tols(a, b, rtol, atol), names, mismatches[0]))


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """`assert_almost_equal`, but a share `etol` of the values may differ."""
    if 1 - _close(on_host(a), on_host(b), rtol, atol, equal_nan, True).mean() > (etol or 0):
        assert_almost_equal(a, b, rtol, atol, names, equal_nan, mismatches=mismatches)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Sequence[str] = ("a", "b")
) -> None:
    """`assert_almost_equal`, apart from the places where either has a NaN."""
    a, b = on_host(a), on_host(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, 0, a), np.where(skipped, 0, b), rtol, atol, names)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    """`assert_almost_equal` through nested tuples, such as an optimizer's states. None matches anything."""
    if t1 is None or t2 is None:
        return
    if not isinstance(t1, tuple | list):
        assert_almost_equal(t1, t2, rtol, atol)
        return
    for first, second in zip(t1, t2):
        compare_ndarray_tuple(first, second, rtol, atol)


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{getattr(f, '__name__', f)} did not raise {exception_type}.")
