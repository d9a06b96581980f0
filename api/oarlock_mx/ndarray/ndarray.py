"""NDArray: an array on a context, whose operations run at once."""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from oarlock_engine.formats.params import read_lone_array
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT64, Array, DType, Shape, Spec, as_dtype, is_float
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import blaming
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import output_shapes
from oarlock_engine.remote.device import Handle, QueuedDevice
from oarlock_engine.remote.interpreter import values as values_of
from oarlock_engine.runtime.sparse import Sparse
from oarlock_mx import _shape_mode, _tape
from oarlock_mx._calling import package_attribute
from oarlock_mx._operand import Operand, is_number
from oarlock_mx._placing import device_for, place_of
from oarlock_mx._storage import checked_stype
from oarlock_mx.base import MXNetError, ReshapeError
from oarlock_mx.context import Context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.ndarray.indexing import assign, assignment_backward, host_index, is_whole, select, selection_backward

__all__ = ["NDArray"]

_HOST = Context("cpu")
# Programs import these two. The first is for after `from mxnet.ndarray import *`, which hides Python's `slice`.
py_slice = slice
_STORAGE_TYPE_STR_TO_ID = {"undefined": -1, "default": 0, "row_sparse": 1, "csr": 2}


class NDArray(Operand):
    """Made by `mx.nd.array`, `mx.nd.zeros` and the operators. Only `np_shape` makes one that has no axis."""

    __slots__ = (
        "__weakref__",
        "_context",
        "_is_bound",
        "_is_private",
        "_is_truth",
        "_memory",
        "_source",
        "_stored",
        "_writes_seen",
    )
    _broadcasts = True
    _kind: ClassVar[type["NDArray"]]
    """The class of what is computed from it: this one, or `mx.np`'s."""
    _is_numpy: ClassVar[bool] = False
    _is_sparse: ClassVar[bool] = False
    stype = "default"
    writable = True

    def __init__(self, data: Array, context: Context = _HOST, is_truth: bool = False, is_private: bool = False) -> None:
        """It `is_private` if nobody else holds `data`, which may then be channels-last."""
        self._stored = data
        """For reading only."""
        self._is_private = is_private
        self._is_truth = is_truth
        self._is_bound = False
        self._context = context
        self._source: _tape.Source | None = None
        self._memory: _tape.Memory | None = None
        self._writes_seen = 0

    @property
    def _data(self) -> Array:
        """Its memory, contiguous, for any use. Whoever keeps this to write to later calls `_before_write` then."""
        if self._is_private:
            self._data = self._device.contiguous(self._stored)
        self._before_write()
        return self._stored

    @_data.setter
    def _data(self, data: Array) -> None:
        self._stored, self._is_private = data, False

    @property
    def _parts(self) -> Sparse:
        """What it stores, if it `_is_sparse`."""
        return self._stored  # type: ignore[return-value]

    def _table(self) -> Array:
        """Its `_data`, for an update of some rows. A row_sparse array is given all of its rows for this."""
        return self._data

    def _before_write(self) -> None:
        """Whoever keeps the raw array, and writes to it later, calls this first."""
        if type(stored := self._stored) is Handle:
            stored.before_write()
        elif self._memory is not None and self._memory.readers is not None:
            _tape.take_back(self._memory, self._device)

    def _viewed(self) -> Array:
        """`_data`, for a view. A write to a queued view is seen, so nothing need be copied for a backward yet."""
        return self._data if self._is_private or type(self._stored) is not Handle else self._stored

    def _join_queue(self, device: QueuedDevice, roots: dict[Any, Handle]) -> None:
        """Its memory stays where it is, in this process. `roots` are shared by the views that join together."""
        if type(self) is self._kind and type(self._stored) is not Handle:
            handle = device.hold(data := self._data, Spec.of(data))
            if self._memory is not None and roots.setdefault(self._memory, handle) is not handle:
                handle.root = roots[self._memory]
            self._data = handle  # type: ignore[assignment]

    def _follow(self, device: Device) -> None:
        """Join the device's queue, if that is its own context's and in this process."""
        if (
            self._device is not device
            and isinstance(device, QueuedDevice)
            and device.address == (0, str(self._context))
        ):
            self._join_queue(device, {})

    def _written_on(self, device: Device) -> Array:
        """Its `_data` for a device to change. If it lives elsewhere this is a copy, for `_take_back_from`."""
        self._follow(device)
        return self._data if self._device is device else device.array(self._stored)

    def _take_back_from(self, written: Array) -> None:
        if written is not self._stored and written is not getattr(self._stored, "value", None):
            self._device.copy(self._data, written)

    @property
    def shape(self) -> Shape:
        return self._stored.shape

    @property
    def size(self) -> int:
        return self._stored.size

    @property
    def ndim(self) -> int:
        return self._stored.ndim

    @property
    def dtype(self) -> type:
        return self._stored.dtype.type

    @property
    def context(self) -> Context:
        return self._context

    ctx = context

    @property
    def T(self) -> "NDArray":
        return self if self.ndim < 2 else self.transpose()

    @property
    def _device(self) -> Device:
        """The one that holds it."""
        return stored.device if type(stored := self._stored) is Handle else self._context._device

    def asnumpy(self) -> np.ndarray:
        """A copy on the host."""
        return self._device.to_host(self._stored)

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ValueError(f"Only an array of one value is a scalar, and this one has shape {self.shape}.")
        return self.asnumpy().reshape(-1)[0]

    def astype(self, dtype: Any, copy: bool = True) -> "NDArray":
        dtype = dtype.dtype if isinstance(dtype, NDArray) else dtype
        if not copy and as_dtype(dtype) == self._stored.dtype:
            return self
        return invoke("Cast", [self], {"dtype": as_dtype(dtype)})

    def copy(self) -> "NDArray":
        return self.copyto(self._context)

    def copyto(self, other: "NDArray | Context") -> "NDArray":
        """Copy to a context, or into an array of the same shape on any device and of any dtype."""
        if isinstance(other, Context):
            copy = self._kind(device_for(other, [self]).array(self._stored), other, self._is_truth, is_private=True)
            _tape.record_step([self], [copy], _unchanged)
            return copy
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto takes an NDArray or a Context, not {type(other).__name__}.")
        if other.shape != self.shape:
            raise MXNetError(f"An array of shape {self.shape} cannot be copied into one of shape {other.shape}.")
        with _tape.overwriting(other, [self], _unchanged):
            if other._is_sparse:
                other._take(self._stored, self._device)  # type: ignore[attr-defined]
            else:
                other._device.copy(other._data, self._stored)
        other._is_truth = self._is_truth
        return other

    def as_in_context(self, context: Context) -> "NDArray":
        return self if context == self._context else self.copyto(context)

    def tostype(self, stype: str) -> "NDArray":
        """A copy with this storage: "default", "row_sparse" or "csr"."""
        if checked_stype(stype) == "default" and not self._is_sparse:
            return self.copy()
        return invoke("cast_storage", [self], {"stype": stype})

    def detach(self) -> "NDArray":
        """A view that autograd takes for a constant."""
        return _tape.share_memory(self._kind(self._viewed(), self._context, self._is_truth), self)

    def as_nd_ndarray(self) -> "NDArray":
        return self._as_kind(NDArray)

    def as_np_ndarray(self) -> Any:
        # That module needs this one.
        from oarlock_mx.numpy._array import ndarray

        return self._as_kind(ndarray)

    def _as_kind(self, kind: type["NDArray"]) -> "NDArray":
        """The same array, with its memory and its place on the tape."""
        if self._kind is kind:
            return self
        other = _tape.share_memory(kind(self._viewed(), self._context, self._is_truth), self)
        other._source, other._writes_seen = self._source, self._writes_seen
        return other

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Give it a `grad` of zeros for `backward` to fill. Gradients stop here, however it was computed."""
        if (stype := checked_stype(stype or self.stype)) == "default":
            grad = self._kind(self._device.zeros(self.shape, self._stored.dtype), self._context)
        else:
            # That module needs this one.
            from oarlock_mx.ndarray.sparse import zeros

            grad = zeros(stype, self.shape, self._context, self.dtype)
        _tape.mark(self, grad, grad_req)

    @property
    def grad(self) -> "NDArray | None":
        return self._source.grad._as_kind(self._kind) if isinstance(self._source, _tape.Variable) else None

    @property
    def _fresh_grad(self) -> bool:
        """Whether a backward has reached it since its last update. Programs' own trainers read and clear this."""
        return isinstance(self._source, _tape.Variable) and self._source.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if isinstance(self._source, _tape.Variable):
            self._source.fresh = bool(fresh)

    def slice_assign(self, rhs: "NDArray", begin: Any, end: Any, step: Any) -> "NDArray":
        return invoke("_slice_assign", [self, rhs], {"begin": begin, "end": end, "step": step, "out": self})

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> "NDArray":
        return invoke(
            "_slice_assign_scalar", [self], {"scalar": value, "begin": begin, "end": end, "step": step, "out": self}
        )

    def backward(self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Fill the `grad` of every array that this one was computed from. `out_grad` is ones unless given."""
        if out_grad is not None and not isinstance(out_grad, NDArray):
            raise TypeError(f"out_grad must be an NDArray, not {type(out_grad).__name__}.")
        _tape.backward([self], [out_grad], retain_graph, train_mode)

    def wait_to_read(self) -> None:
        self._device.synchronize()

    def reshape(self, *shape: Any, **kwargs: Any) -> "NDArray":
        """A view with another shape, given as a tuple or as separate numbers, with Reshape's special codes.

        An array that was given to an executor may be reshaped to fewer elements, which are its first.
        """
        if shape:
            kwargs["shape"] = shape[0] if len(shape) == 1 else shape
        try:
            return self._view("Reshape", kwargs)
        except MXNetError as error:
            lengths = np.atleast_1d(kwargs.get("shape", 0))
            # Classes copied from an early Module bind a smaller batch to the start of a larger one's arrays.
            if self._is_bound and (lengths > 0).all() and lengths.prod() < self.size:
                return self.reshape(-1)[: int(lengths.prod())].reshape(**kwargs)
            raise ReshapeError(str(error)) from None

    def flatten(self, inplace: bool = False) -> "NDArray":
        return self._view("Flatten", {}) if inplace else invoke("Flatten", [self], {})

    def expand_dims(self, axis: int, inplace: bool = False) -> "NDArray":
        return self._view("expand_dims", {"axis": axis}) if inplace else invoke("expand_dims", [self], {"axis": axis})

    def squeeze(self, axis: Any = None, inplace: bool = False) -> "NDArray":
        return self._view("squeeze", {"axis": axis}) if inplace else invoke("squeeze", [self], {"axis": axis})

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        from oarlock_mx.ndarray._partitioning import split_v2

        return split_v2(self, indices_or_sections, axis, squeeze_axis)

    def broadcast_to(self, shape: Sequence[int]) -> "NDArray":
        """Unlike the operator, the method may add axes at the front."""
        source = self.reshape((1,) * (len(shape) - self.ndim) + self.shape)
        return invoke("broadcast_to", [source], {"shape": shape})

    def broadcast_like(self, other: "NDArray", **axes: Any) -> "NDArray":
        return invoke("broadcast_like", [self, other], axes) if axes else self.broadcast_to(other.shape)

    def _view(self, operator: str, attributes: dict[str, Any]) -> "NDArray":
        with blaming(operator):
            (shape,) = output_shapes(_invoking.parsed(find_operator(operator), attributes), [self.shape])
        return self._view_of_shape(shape, (operator, attributes))

    def _view_of_shape(self, shape: Shape, made_by: tuple[str, dict[str, Any]]) -> "NDArray":
        device, before = self._device, self.shape
        view = self._kind(device.view(_reshaped, self._viewed(), shape, shape=shape), self._context, self._is_truth)

        def backward(grads: Arrays) -> Arrays:
            return [device.view(_reshaped, grad, before, shape=before) for grad in grads if grad is not None]

        vars(backward)["made_by"] = made_by
        _tape.record_step([self], [_tape.share_memory(view, self)], backward)
        return view

    def __getitem__(self, key: Any) -> "NDArray":
        """A view if the selection is contiguous, and otherwise a copy."""
        device, index = self._device, host_index(key, self.shape)
        is_numpy = self._is_numpy or _shape_mode.current.get().is_numpy
        values, shape, is_view = select(device, self._viewed(), index, is_numpy)
        result = self._kind(values, self._context, self._is_truth)
        if is_view:
            _tape.share_memory(result, self)
        if _tape.recording.get():
            backward = selection_backward(index, Spec.of(self._stored), shape, device)
            vars(backward)["made_by"] = index, None
            _tape.record_step([self], [result], backward)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        device, index = self._device, host_index(key, self.shape, writes=True)
        source = value._stored if isinstance(value, NDArray) else value
        if not hasattr(source, "shape") or isinstance(source, np.generic):
            source = np.asarray(source)
        if source.dtype.kind in "SU":
            raise TypeError("An NDArray holds numbers, so text cannot be assigned to it.")
        inputs = [value] if isinstance(value, NDArray) else []
        backward = assignment_backward(index, value.shape if inputs else None, device)
        # A view of a variable counts even if all of it is replaced, so that the write is refused.
        if not is_whole(index) or _tape.memory_of(self).is_variable:
            inputs.append(self)
        with _tape.overwriting(self, inputs, backward):
            assign(device, self._data, index, source)
        if self._is_truth:
            self._is_truth = value._is_truth if isinstance(value, NDArray) else is_number(value) and value in (0, 1)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["NDArray"]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError("The truth of an NDArray with several values is ambiguous.")
        return bool(self.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __hash__(self) -> int:
        return id(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.asnumpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._in_this_process().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._in_this_process().__dlpack_device__()

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule over its memory, which can be used once."""
        self.wait_to_read()
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read

    def _in_this_process(self) -> Array:
        if type(data := self._data) is not Handle:
            return data
        if data.device.lane is None:
            raise BufferError(f"An array on {self._context} is in another worker's process. Copy it to cpu() first.")
        self.wait_to_read()
        return values_of(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.asnumpy(), self._context)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For a pickle that MXNet wrote, which starts from `NDArray(None)`."""
        values = read_lone_array(bytes(state["handle"]), "The pickled NDArray", numpy_shapes=self._is_numpy)
        self._data = place_of(self._context).array(values)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self._context}>"

    def _update(self, operation: str, other: Any) -> Self:
        result = self._combine(operation, other)
        if result is NotImplemented:
            return NotImplemented
        if result.shape != self.shape:
            raise MXNetError(f"An array of shape {self.shape} cannot be updated in place by one of {other.shape}.")
        result.copyto(self)
        return self

    __iadd__ = functools.partialmethod(_update, "add")
    __isub__ = functools.partialmethod(_update, "subtract")
    __imul__ = functools.partialmethod(_update, "multiply")
    __itruediv__ = functools.partialmethod(_update, "divide")
    __imod__ = functools.partialmethod(_update, "modulo")

    @staticmethod
    def _apply(operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return invoke(operator, args, kwargs)

    def _combine(self, operation: str, other: Any, reflected: bool = False) -> Any:
        own = self._stored.dtype
        if not isinstance(other, np.ndarray) or _converts(other, own):
            return super()._combine(operation, other, reflected)
        wide = FLOAT64 if is_float(own) or is_float(other.dtype) else INT64
        result = self.astype(wide)._combine(operation, other.astype(wide), reflected)
        return result.astype(own) if is_float(own) or result._is_truth else result

    def _as_operand(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NDArray(
                self._device.array(np.atleast_1d(other) if self.ndim else other, self._stored.dtype), self._context
            )
        return other if isinstance(other, NDArray) else None


NDArray._kind = NDArray
invoke = functools.partial(_invoking.invoke, NDArray)
"""Run the operator `name` on `args` and `kwargs`."""


def _converts(values: np.ndarray, dtype: DType) -> bool:
    """Whether `values` can take `dtype`: exactly if it is an integer one, and else without becoming 0 or infinite."""
    if np.can_cast(values.dtype, dtype) or dtype in (FLOAT32, FLOAT64):
        return True
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    if is_float(dtype):
        return bool((((converted == 0) == (values == 0)) & (np.isinf(converted) == np.isinf(values))).all())
    return bool((converted == values).all())


def _reshaped(device: Device, array: Array, shape: Shape) -> Array:
    return array.reshape(shape)


def _unchanged(grads: Arrays) -> Arrays:
    return grads


def _restore(values: np.ndarray, context: Context) -> NDArray:
    return NDArray(place_of(context).array(values), context)


if not TYPE_CHECKING:
    __getattr__ = package_attribute(__name__)
