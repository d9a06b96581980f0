"""What NumPy's own functions do when they are given `mx.np`'s arrays.

They call the function of the same name. If there is none, NumPy computes on the host, and there is no gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._methods import FUNCTIONS

_WRITING = frozenset({"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "at"})
"""NumPy's functions that change their first argument."""
_UNLIKE = frozenset({"linalg.svd"})
"""`mx.np` means something else by these names."""
_GIVING_TUPLES = frozenset({"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "meshgrid"})
_GIVING_TUPLES |= {f"linalg.{name}" for name in ("eig", "eigh", "qr", "slogdet", "svd")}
"""NumPy 2's give tuples, some with named fields, where `mx.np`'s give what NumPy 1's did."""


def array_function(self: Any, func: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, NDArray | np.ndarray) for kind in types):
        return NotImplemented
    name = f"{func.__module__}.{func.__name__}".removeprefix("numpy.")
    result = _dispatched(func, None if name in _UNLIKE else FUNCTIONS.get(name), args, kwargs)
    if name in _GIVING_TUPLES and isinstance(result, list | tuple):
        kind = type(func(np.eye(1))) if name.startswith("linalg.") else tuple
        return getattr(kind, "_make", kind)(result)
    return result


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if len(kwargs.get("out", ())) == 1:
        (kwargs["out"],) = kwargs["out"]
    is_plain = method == "__call__" and kwargs.keys() <= {"out"} and getattr(np, ufunc.__name__, None) is ufunc
    own = FUNCTIONS.get(ufunc.__name__) if is_plain else None
    return _dispatched(ufunc if method == "__call__" else getattr(ufunc, method), own, inputs, kwargs)


def _dispatched(theirs: Any, own: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, on_host, out = theirs.__name__, FUNCTIONS["_on_host"], kwargs.get("out")

    def filling_out(*given: Any, **named: Any) -> None:
        theirs(*given, **named, out=out)

    def changing_first(first: Any, *given: Any, **named: Any) -> Any:
        theirs(first, *given, **named)
        return first

    if isinstance(out, np.ndarray):
        on_host(name, filling_out, args, kwargs | {"out": None})
        return out
    if name in _WRITING and args and isinstance(args[0], NDArray):
        on_host(name, changing_first, args, kwargs | {"out": args[0]})
        return None
    return on_host(name, theirs, args, kwargs) if own is None else own(*args, **kwargs)
