"""The device array, and the two ways in which work reaches one: `computed` makes an array, `write` changes one."""

import math
import operator
import types

import ml_dtypes
import numpy as np

import cupy
from cupy._devices import this_thread
from cupy._memory import MemoryPointer, allocate
from cupy._streams import Device, finish_work_of, get_current_stream, submit
from cupy._transfers import download, upload

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
SCALARS = (bool, int, float, complex, np.number, np.bool_, ml_dtypes.bfloat16)
DLPACK_CUDA = 2


def supported(dtype):
    dtype = np.dtype(dtype)
    if dtype != BFLOAT16 and (dtype.char not in "?bhilqBHILQefdFD" or not dtype.isnative):
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


class Capsule:
    """Stands for a DLPack capsule of device memory, which no host library can open."""

    def __init__(self, array):
        self.array = array


class ndarray:
    __slots__ = ("__weakref__", "_lease", "_values", "base")
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        dtype = supported(dtype)
        if any(length < 0 for length in shape):
            raise ValueError("Negative dimensions are not allowed")
        self._lease = allocate(math.prod(shape) * dtype.itemsize) if memptr is None else memptr.mem
        offset = memptr.ptr - self._lease.ptr if memptr is not None and memptr.ptr else 0
        self._values = np.ndarray(shape, dtype, self._lease.block.bytes, offset, strides, order)
        self.base = None

    def _viewing(self, values):
        view = object.__new__(ndarray)
        view._lease, view._values, view.base = self._lease, values, self if self.base is None else self.base
        return view

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    device = property(lambda self: Device(self._lease.device_id))
    data = property(lambda self: MemoryPointer(self._lease, self._values.ctypes.data - self._lease.ptr))
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        flags = self._values.flags
        return types.SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, owndata=self.base is None
        )

    def get(self, stream=None, order="C", out=None, blocking=True):
        return download(self._values, stream, order, out, blocking)

    def set(self, arr, stream=None):
        upload(self._values, arr, stream)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __reduce__(self):
        return cupy.array, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        return cupy._indexing.select(self, key)

    def __setitem__(self, key, value):
        cupy._indexing.assign(self, key, value)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        counterpart = getattr(cupy, ufunc.__name__, None)
        if counterpart is None or not hasattr(counterpart, method):
            return NotImplemented
        if "out" in options:
            (options["out"],) = options["out"]
        if ufunc.__name__.startswith(("less", "greater", "equal", "not_equal")):
            # A NumPy scalar on the left of a comparison arrives as an array.
            inputs = [item[()] if isinstance(item, np.ndarray) and not item.ndim else item for item in inputs]
        return getattr(counterpart, method)(*inputs, **options)

    def __array_function__(self, function, kinds, arguments, options):
        counterpart = getattr(cupy, function.__name__, None) if function.__module__ == "numpy" else None
        return NotImplemented if counterpart in (None, function) else counterpart(*arguments, **options)

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self._values.flags.c_contiguous else self.strides,
            "data": (self.data.ptr, False),
            "stream": get_current_stream().ptr or 1,
            "version": 3,
        }

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._lease.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("The simulated GPU exports an array only to its own device.")
        return Capsule(self)

    def view(self, dtype=None):
        return self._viewing(self._values.view(self.dtype if dtype is None else dtype))

    def transpose(self, *axes):
        return self._viewing(self._values.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._viewing(self._values.swapaxes(axis1, axis2))

    def squeeze(self, axis=None):
        return self._viewing(self._values.squeeze(axis))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return self._viewing(self._values.diagonal(offset, axis1, axis2))

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        if values.size and not np.may_share_memory(values, self._values):
            return self.copy().reshape(*shape)
        return self._viewing(values)

    def ravel(self):
        return self.reshape(-1)

    def flatten(self):
        return self.copy().reshape(-1)

    def copy(self, order="C"):
        return copied(self, self.dtype, order)

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and self.dtype == dtype and has_order(self, order):
            return self
        values_of(self)
        return copied(self, dtype, order)

    def fill(self, value):
        if not isinstance(value, ndarray):
            value = np.asarray(value, self.dtype)[()]
        if value.shape:
            raise ValueError(f"A non-scalar {type(value).__module__} array cannot be used for fill.")
        write(self, cast_into, value)

    def sum(self, axis=None, dtype=None, out=None, keepdims=False):
        return cupy.sum(self, axis, dtype, out, keepdims)

    def prod(self, axis=None, dtype=None, out=None, keepdims=False):
        return cupy.prod(self, axis, dtype, out, keepdims)

    def mean(self, axis=None, dtype=None, out=None, keepdims=False):
        return cupy.mean(self, axis, dtype, out, keepdims)

    def var(self, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
        return cupy.var(self, axis, dtype, out, ddof, keepdims)

    def std(self, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
        return cupy.std(self, axis, dtype, out, ddof, keepdims)

    def max(self, axis=None, out=None, keepdims=False):
        return cupy.max(self, axis, out, keepdims)

    def min(self, axis=None, out=None, keepdims=False):
        return cupy.min(self, axis, out, keepdims)

    def all(self, axis=None, out=None, keepdims=False):
        return cupy.all(self, axis, out, keepdims)

    def any(self, axis=None, out=None, keepdims=False):
        return cupy.any(self, axis, out, keepdims)

    def argmax(self, axis=None, *, keepdims=False):
        return cupy.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis=None, *, keepdims=False):
        return cupy.argmin(self, axis, keepdims=keepdims)

    def cumsum(self, axis=None, dtype=None, out=None):
        return cupy.cumsum(self, axis, dtype, out)

    def argsort(self, axis=-1, kind=None):
        return cupy.argsort(self, axis, kind)

    def clip(self, min=None, max=None, out=None):
        return cupy.clip(self, min, max, out)

    def round(self, decimals=0, out=None):
        return cupy.round(self, decimals, out)

    def repeat(self, repeats, axis=None):
        return cupy.repeat(self, repeats, axis)

    def take(self, indices, axis=None, out=None):
        return cupy.take(self, indices, axis, out)

    def nonzero(self):
        return cupy.nonzero(self)

    def dot(self, b, out=None):
        return cupy.dot(self, b, out)


def require_array(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"Expected a cupy.ndarray, got {type(value)}")
    return value


def values_of(operand):
    """What NumPy computes with in place of a scalar, or of an array on the current device."""
    if isinstance(operand, ndarray):
        if operand._lease.device_id != this_thread.device:
            raise ValueError(
                f"The array is on device {operand._lease.device_id}, but device {this_thread.device} is current."
            )
        return operand._values
    if not isinstance(operand, SCALARS):
        raise TypeError(f"Unsupported type {type(operand)}")
    return operand


def blocks_of(*operands):
    return [operand._lease.block for operand in operands if isinstance(operand, ndarray)]


def cast_into(target, source):
    np.copyto(target, source, casting="unsafe")


def _rehearsed(attempt):
    """A call is first tried on the values that are there now, for its result's shape, and so that a bad one raises."""
    with np.errstate(all="ignore"):
        try:
            return attempt()
        except ValueError:
            # Stale values may be to blame, such as a matrix of NaNs.
            finish_work_of(this_thread.device)
            return attempt()


def write(target, change, *operands):
    """Submit `change(target, *operands)`, which is given NumPy's views of them."""
    destination, sources = values_of(require_array(target)), [values_of(operand) for operand in operands]
    _rehearsed(lambda: change(np.empty_like(destination), *sources))
    submit(lambda: change(destination, *sources), blocks_of(target, *operands))
    return target


def computed(function, *operands, out=None):
    """`function(*operands)` in `out`, or in a fresh C-contiguous array."""
    sources = [values_of(operand) for operand in operands]
    result = _rehearsed(lambda: np.asarray(function(*sources)))
    target = ndarray(result.shape, result.dtype) if out is None else require_array(out)
    if target.shape != result.shape:
        raise ValueError(f"Out shape is mismatched: {target.shape} for a result of {result.shape}.")
    destination = values_of(target)
    submit(lambda: cast_into(destination, function(*sources)), blocks_of(target, *operands))
    return target


def has_order(array, order):
    flags = array._values.flags
    return {"C": flags.c_contiguous, "F": flags.f_contiguous}.get(order, True)


def allocated_like(values, dtype, order):
    if order in "CF":
        return ndarray(values.shape, dtype, order=order)
    if values.flags.forc or order == "A":
        return ndarray(values.shape, dtype, order="F" if values.flags.fnc else "C")
    slowest_first = sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis]))
    fresh = ndarray([values.shape[axis] for axis in slowest_first], dtype)
    fresh._values = fresh._values.transpose(np.argsort(slowest_first))
    return fresh


def copied(source, dtype, order):
    """A copy on the current device of an array on any."""
    target = allocated_like(source._values, dtype, order)
    destination, values = target._values, source._values
    submit(lambda: cast_into(destination, values), blocks_of(target, source))
    return target
