"""A GPU that computes with NumPy, but keeps its arrays apart from the host's in the ways that CuPy does."""

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import HostDevice
from oarlock_jobs.custom_ops.functions.protocol import FunctionOperator
from oarlock_mx.context import _pretended_gpu

_TAKE_HOST_ARRAYS = frozenset(
    {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "atleast_1d", "atleast_2d", "atleast_3d"}
    | {"full", "full_like", "zeros_like", "ones_like", "empty_like", "take", "pad", "shape", "ndim", "size", "choice"}
    | {"result_type", "can_cast", "isscalar", "allclose", "isclose", "array_equal", "append", "delete", "permutation"}
    | {"cross", "diag", "diagflat", "diff", "einsum", "linspace", "tril", "triu"}
)
_NOT_IN_CUPY = frozenset(
    {"block", "emath", "errstate", "frompyfunc", "geomspace", "insert", "ma", "matrix", "matvec", "nanpercentile"}
    | {"nanquantile", "ndenumerate", "nditer", "seterr", "spacing", "unstack", "vecdot", "vecmat"}
)
_ONLY_IN_CUPY = frozenset({"ElementwiseKernel", "RawKernel", "RawModule", "ReductionKernel", "cuda", "fuse"})
_HOST_WAY = "For code that needs NumPy arrays, use custom_op(on_host=True)"


class NeedsCuPy(Exception):
    """The operator does something that is right on a GPU, and that cannot be pretended."""


class PretendGpu(HostDevice):
    """It is not `HOST`, so `mx.nd` refuses to mix the two, as it does with a real one."""

    kind = "gpu"
    host_copies = 0
    unseeded = False

    def to_host(self, array: Array) -> np.ndarray:
        self.host_copies += 1
        return super().to_host(array)

    def take(self, array: Array) -> Array:
        return array._values if isinstance(array, DeviceArray) else super().take(array)


@contextlib.contextmanager
def installed() -> Iterator[PretendGpu]:
    """In this thread, every `mx.gpu(i)` is the pretended one."""
    token = _pretended_gpu.set(device := PretendGpu())
    try:
        yield device
    finally:
        _pretended_gpu.reset(token)


def make_strict(operator: FunctionOperator) -> None:
    if not operator.definition.on_host:
        vars(operator).update(xp=_Library(np), expose=lambda array: DeviceArray(array._data))


def refuse_export(options: Mapping[str, Any]) -> NoReturn:
    """Only a GPU's library asks for an array with a stream."""
    if "stream" in options:
        raise NeedsCuPy("it hands an array to a GPU library")
    raise TypeError("NumPy cannot share a GPU's memory. Use asnumpy(), or cupy.from_dlpack")


def _device() -> Any:
    return _pretended_gpu.get()


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_mapped(change, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_mapped(change, item) for item in value)
    return {key: _mapped(change, item) for key, item in value.items()} if type(value) is dict else change(value)


def _on_device(function: Callable[..., Any], takes_host: bool = False) -> Callable[..., Any]:
    name = getattr(function, "__name__", "a function")

    def opened(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.ndim and not (takes_host or name in _TAKE_HOST_ARRAYS):
            raise TypeError(f"{name} got a NumPy array where CuPy needs its own. Make it with xp, or use xp.asarray")
        return value._values if isinstance(value, DeviceArray) else value

    def closed(value: Any) -> Any:
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return _Library(value)
        return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        return _mapped(closed, function(*_mapped(opened, args), **_mapped(opened, kwargs)))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """As with CuPy's, NumPy's functions accept it and give another, but nothing turns it into a host array unasked."""

    __slots__ = ("_values",)

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def get(self) -> np.ndarray:
        return _device().to_host(self._values)

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __getattr__(self, name: str) -> Any:
        if name == "__cuda_array_interface__":
            return {"shape": self._values.shape, "typestr": self._values.dtype.str}
        if name in ("data", "device"):
            raise NeedsCuPy(f"it reads an array's {name}")
        if name.startswith("_") or name in ("ctypes", "resize", "setflags"):
            raise AttributeError(f"CuPy's arrays have no {name!r}. {_HOST_WAY}")
        found = getattr(self._values, name)
        return _on_device(found) if callable(found) else DeviceArray(found) if isinstance(found, np.ndarray) else found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"a GPU's array was given to code that takes NumPy's. Use xp in place of np. {_HOST_WAY}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **kwargs: Any) -> Any:
        return (_Ufunc(ufunc) if method == "__call__" else getattr(_Ufunc(ufunc), method))(*args, **kwargs)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        _require_in_cupy(function.__name__)
        return _on_device(function)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _on_device(np.ndarray.__getitem__, takes_host=True)(self, _with_plain_slices(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        is_slice = not any(isinstance(item, DeviceArray | np.ndarray | list) for item in parts)
        if is_slice and not isinstance(value, DeviceArray) and np.ndim(value):
            raise TypeError("CuPy cannot assign a NumPy array or a list to a slice. Use xp.asarray")
        _on_device(np.ndarray.__setitem__, takes_host=True)(self, _with_plain_slices(key), value)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __repr__(self) -> str:
        return str(self.get())

    def __format__(self, specification: str) -> str:
        return format(self.get(), specification)


def _with_plain_slices(key: Any) -> Any:
    """CuPy lets a slice's bounds be arrays of one value."""

    def plain(item: Any) -> Any:
        if not isinstance(item, slice):
            return item
        return slice(*(None if bound is None else int(bound) for bound in (item.start, item.stop, item.step)))

    return tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)


def _require_in_cupy(name: str) -> None:
    if name in _NOT_IN_CUPY:
        raise AttributeError(f"CuPy has no {name!r}. {_HOST_WAY}")


class _Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, list | tuple) for value in args):
            raise TypeError(f"{self._ufunc.__name__} got a list, which CuPy does not convert. Use xp.asarray")
        return _on_device(self._ufunc)(*args, **kwargs)

    def __getattr__(self, method: str) -> Any:
        # The first array of `at` is written to, and the rest are indices and values, which may be the host's.
        return _on_device(getattr(self._ufunc, method), takes_host=method in ("at", "reduceat"))


class _Library:
    """Stands for `cupy`, or for one of its modules or random generators."""

    __name__ = "cupy"

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        _require_in_cupy(name)
        if name in _ONLY_IN_CUPY:
            raise NeedsCuPy(f"it uses cupy.{name}")
        if name == "ndarray":
            return DeviceArray
        if name == "asnumpy":
            return lambda array: array.get() if isinstance(array, DeviceArray) else np.asarray(array)
        found = getattr(self._module, name)
        if self._module is np.random and name not in ("default_rng", "RandomState"):
            _device().unseeded = True
        if isinstance(found, types.ModuleType):
            return _Library(found)
        if isinstance(found, np.ufunc):
            return _Ufunc(found)
        if name in ("mgrid", "ogrid", "r_", "c_"):
            return _Indexed(found)
        is_class = isinstance(found, type) and found is not np.random.RandomState
        return _on_device(found) if callable(found) and not is_class else found


class _Indexed:
    def __init__(self, maker: Any) -> None:
        self._make = _on_device(maker.__getitem__, takes_host=True)

    def __getitem__(self, key: Any) -> Any:
        return self._make(key)
