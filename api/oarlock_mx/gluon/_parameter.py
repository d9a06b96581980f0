"""Parameter: one weight, with a copy and a gradient on each of its contexts."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape, as_dtype
from oarlock_engine.runtime.sparse import retained
from oarlock_mx import _tape, autograd, initializer
from oarlock_mx._shape_mode import is_np_array, is_np_shape, of_current_kind, shape_is_known
from oarlock_mx._storage import checked_stype
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu, current_context
from oarlock_mx.ndarray._sparse_array import host_indices, wrapped
from oarlock_mx.ndarray.creation import array, zeros
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol, Variable

Contexts = Context | Sequence[Context] | None


class DeferredInitializationError(MXNetError):
    """A parameter was read before the first forward, which decides its shape."""


@dataclasses.dataclass
class _Pending:
    """An `initialize` that waits for the shape."""

    contexts: list[Context]
    chosen: Any
    default: Any


def _other_name(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class Parameter:
    """A length of 0 in `shape` is found by the first forward, if `allow_deferred_init`."""

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        self._stype, self._grad_stype = checked_stype(stype), checked_stype(grad_stype)
        self.name = name
        self.lr_mult, self.wd_mult = lr_mult, wd_mult
        self.init = init
        self.allow_deferred_init = allow_deferred_init
        self._differentiable = differentiable
        self._dtype = dtype
        self._shape: Shape | None = None
        self._copies: dict[Context, NDArray] = {}
        self._pending: _Pending | None = None
        self._variable: Symbol | None = None
        self._grad_req = "null"
        self.shape = shape
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copied or unpickled array has no gradient attached.
        vars(self).update(state)
        self._attach_gradients()

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ValueError(f"The grad_req of {self.name!r} must be 'write', 'add' or 'null', not {request!r}.")
        if self._differentiable and request != self._grad_req:
            self._grad_req = request
            self._attach_gradients()

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """An unknown length is 0, or -1 under `np_shape`. Either can be given."""
        return tuple(length or -1 for length in self._shape) if self._shape and is_np_shape() else self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        """Only unknown lengths can be set."""
        if shape is None:
            return
        new = tuple(max(int(length), 0) for length in np.atleast_1d(shape))
        old = self._shape or new
        if len(old) != len(new) or any(one and other and one != other for one, other in zip(old, new)):
            raise ValueError(f"Parameter {self.name!r} has shape {old}, so it cannot take one of {new}.")
        self._shape = tuple(one or other for one, other in zip(old, new))

    def initialize(
        self, init: Any = None, ctx: Contexts = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Fill it with `init`, or else its own initializer, or else `default_init`, or else `Uniform()`."""
        if self._copies and not force_reinit:
            warnings.warn(f"{self.name!r} is initialized already. Pass force_reinit=True to start over.", stacklevel=2)
            return
        if not (shape_is_known(self.shape) or self.allow_deferred_init):
            raise ValueError(
                f"Parameter {self.name!r} has shape {self.shape}: give it in full, or allow_deferred_init."
            )
        default = initializer.Uniform() if default_init is None else default_init
        chosen = next(given for given in (init, self.init, default) if given is not None)
        if isinstance(chosen, type):
            raise TypeError(f"{chosen.__name__} is a class; pass an instance, as in {chosen.__name__}().")
        if not callable(chosen):
            # A wrong name is refused here, and not at the first forward.
            initializer.create(chosen)
        self._copies = {}
        self._pending = _Pending(_listed(ctx), chosen, default)
        if shape_is_known(self.shape):
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if (pending := self._pending) is None:
            return
        if not shape_is_known(self.shape):
            raise MXNetError(f"The inputs do not decide the shape of {self.name!r}, {self.shape}. Give it in full.")
        values = of_current_kind(zeros(self.shape, cpu(), self.dtype))
        default = pending.default if callable(pending.default) else initializer.create(pending.default)
        chosen = pending.chosen if callable(pending.chosen) else initializer.create(pending.chosen)
        # The model's initializer is called for every parameter, and hands over to the chosen one unless it overrides
        # `__call__`. As a variable's own initializer, that one fills the array whatever the name ends with.
        hands_over = isinstance(default, initializer.Initializer | initializer.Load) and not isinstance(self, Constant)
        own = {"__init__": pending.chosen} if isinstance(chosen, initializer.Initializer) else {}
        fill = default if hands_over and own else chosen
        with _tape.modes(False, False):
            fill(initializer.InitDesc(self.name, own, default), values)
        self._place(values, pending.contexts)

    def _place(self, values: NDArray, contexts: Sequence[Context]) -> None:
        values = values if values.stype == self._stype else values.detach().tostype(self._stype)
        is_numpy = self._is_numpy()
        copies = {ctx: array(values.detach(), ctx, self.dtype) for ctx in contexts}
        self._copies = {ctx: copy.as_np_ndarray() if is_numpy else copy for ctx, copy in copies.items()}
        self._pending = None
        self._attach_gradients()

    def _is_numpy(self) -> bool:
        """Whether its arrays are `mx.np`'s. The mode decides, until it has some. That kind has no sparse form."""
        is_dense = self._stype == self._grad_stype == "default"
        return next((copy._is_numpy for copy in self._copies.values()), is_dense and is_np_array())

    def _attach_gradients(self) -> None:
        for copy in self._copies.values():
            if self._grad_req == "null":
                copy._source, _tape.memory_of(copy).is_variable = None, False
            else:
                copy.attach_grad(self._grad_req, self._grad_stype)

    def _takes_shape(self, shape: Shape) -> bool:
        own = self._shape or shape
        return len(own) == len(shape) and all(length in (0, other) for length, other in zip(own, shape))

    def _check_loadable(self, values: NDArray, cast_dtype: bool) -> None:
        if not self._takes_shape(values.shape):
            raise ValueError(f"Parameter {self.name!r} has shape {self.shape}, but the saved one has {values.shape}.")
        if not cast_dtype and self.dtype is not None and as_dtype(self.dtype) != values.dtype:
            raise ValueError(
                f"Parameter {self.name!r} is {as_dtype(self.dtype)}, but the saved one is {as_dtype(values.dtype)}. "
                "Pass cast_dtype=True to convert."
            )

    def _load(self, values: NDArray, ctx: Contexts, keep_saved_dtype: bool) -> None:
        self.shape = values.shape
        if keep_saved_dtype or self.dtype is None:
            self.cast(values.dtype)
        placed = self._copies or self._pending
        contexts = self.list_ctx() if ctx is None and placed else _listed(ctx)
        if contexts == list(self._copies):
            self.set_data(values)
        else:
            self._place(values, contexts)

    def _reduce(self) -> NDArray:
        """The mean of its copies, on the host. They differ where each context keeps statistics of its own."""
        if self._stype != "default":
            return self._all_copies()[0].detach().copyto(cpu())
        copies = [copy.asnumpy() for copy in self.list_data()]
        same = all(np.array_equal(copy, copies[0]) for copy in copies[1:])
        return array(copies[0] if same else np.mean(copies, axis=0, dtype=np.float64), cpu(), copies[0].dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        if self._pending:
            self._pending.contexts = _listed(ctx)
        elif not self._copies:
            # GluonCV's R-CNNs count on the type, to pass over such parameters.
            raise ValueError(
                f"Parameter {self.name!r} is not initialized, so it cannot move. Call initialize(ctx=...)."
            )
        else:
            self._place(self._reduce(), _listed(ctx))

    def set_data(self, data: Any) -> None:
        """Set the values on every context."""
        contexts = self.list_ctx()
        self.shape = data.shape
        values = data.detach() if isinstance(data, NDArray) else array(data, cpu(), self.dtype)
        if self._pending:
            self._place(values, contexts)
            return
        with _tape.modes(records=False):
            for copy in self._copies.values():
                values.copyto(copy)

    def _initialized(self) -> dict[Context, NDArray]:
        if self._pending:
            raise DeferredInitializationError(
                f"Parameter {self.name!r} has no values until the first forward decides its shape, {self.shape}. "
                "Pass a batch through the block, or give the layer its in_units or in_channels."
            )
        if not self._copies:
            raise RuntimeError(f"Parameter {self.name!r} is not initialized. Call the block's initialize() first.")
        return self._copies

    def data(self, ctx: Context | None = None) -> NDArray:
        """Its copy on `ctx`: by default the only one, or the current context's."""
        if self._stype != "default":
            self._refuse_whole()
        return self._copy_on(ctx)

    def _refuse_whole(self) -> None:
        raise RuntimeError(f"Parameter {self.name!r} is {self._stype}. Ask for some of its rows, with row_sparse_data.")

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """These rows of its copy on `row_id`'s context. Their gradient goes to that copy's."""
        return self._rows_of(self._copy_on(row_id.context), row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        return [self._rows_of(copy, row_id) for copy in self._all_copies()]

    def _rows_of(self, copy: NDArray, row_id: NDArray) -> NDArray:
        if self._stype != "row_sparse":
            raise RuntimeError(f"Parameter {self.name!r} is not row_sparse. Use data().")
        rows = wrapped(retained(copy._stored, host_indices(row_id), copy._device), copy.context)
        rows._source = copy._source
        return rows

    def _copy_on(self, ctx: Context | None) -> NDArray:
        """A subclass's `data` may give something computed from this, as weight dropout does."""
        copies = self._initialized()
        if ctx is None:
            ctx = next(iter(copies)) if len(copies) == 1 else current_context()
        if ctx in copies:
            return copies[ctx]
        # Loaders give batches in pinned or shared memory, for which the weights on that CPU serve.
        for own, copy in copies.items():
            if own.device_id == ctx.device_id and "gpu" not in (own.device_type, ctx.device_type):
                return copy
        raise RuntimeError(f"Parameter {self.name!r} is on {list(copies)}, and not on {ctx}.")

    def list_data(self) -> list[NDArray]:
        if self._stype != "default":
            self._refuse_whole()
        return self._all_copies()

    def _all_copies(self) -> list[NDArray]:
        return list(self._initialized().values())

    def grad(self, ctx: Context | None = None) -> NDArray:
        if (gradient := self._copy_on(ctx).grad) is None:
            raise RuntimeError(f"Parameter {self.name!r} has no gradient, since its grad_req is 'null'.")
        return gradient

    def list_grad(self) -> list[NDArray]:
        return [self.grad(ctx) for ctx in self._initialized()]

    def list_ctx(self) -> list[Context]:
        return list(self._pending.contexts if self._pending else self._initialized())

    def zero_grad(self) -> None:
        for copy in self._copies.values():
            if copy.grad is not None:
                copy.grad[:] = 0

    def var(self) -> Symbol:
        """The variable that stands for it in a symbol."""
        stype = None if self._stype == "default" else self._stype
        current = Variable(
            self.name, None, self.shape, self.lr_mult, self.wd_mult, self.dtype, self._init_text(), stype
        )
        if self._variable is None:
            self._variable = current
        # One node, so that a shared parameter is written to a symbol file once.
        self._variable._graph.outputs[0].node.attributes = current._graph.outputs[0].node.attributes
        return self._variable.as_np_ndarray() if self._is_numpy() else self._variable

    def _init_text(self) -> str | None:
        if self.init is None or isinstance(self.init, str):
            return self.init
        try:
            return self.init.dumps()
        except (AttributeError, TypeError):
            # Not every initializer can be written down, and a block never reads it back from the symbol.
            return None

    def cast(self, dtype: Any) -> None:
        as_dtype(dtype)
        self._dtype, self._variable = dtype, None
        self._copies = {ctx: copy.detach().astype(dtype) for ctx, copy in self._copies.items()}
        self._attach_gradients()

    # What follows is its state under MXNet's private names. Toolkits read them, and copy them to a parameter that
    # takes this one's place.

    _stype = _grad_stype = "default"
    _trainer = None
    """In MXNet, the Trainer that holds its sparse rows."""
    _allow_deferred_init = _other_name("allow_deferred_init")
    _var = _other_name("_variable")
    _deferred_init = _other_name("_pending")

    @property
    def _data(self) -> list[NDArray] | None:
        return list(self._copies.values()) or None

    @_data.setter
    def _data(self, arrays: Sequence[NDArray] | None) -> None:
        self._copies = {copy.context: copy for copy in arrays or ()}

    @property
    def _grad(self) -> list[NDArray] | None:
        return self.list_grad() if self._copies and self._grad_req != "null" else None

    @_grad.setter
    def _grad(self, gradients: Sequence[NDArray] | None) -> None:
        for copy, gradient in zip(self._copies.values(), gradients or ()):
            if copy.grad is not gradient:
                autograd.mark_variables([copy], [gradient], self._grad_req)

    @property
    def _ctx_list(self) -> list[Context] | None:
        return list(self._copies) or None

    @_ctx_list.setter
    def _ctx_list(self, contexts: Any) -> None:
        """They follow from `_data`."""

    _ctx_map = _ctx_list

    def _check_and_get(self, arr_list: Any, ctx: Any) -> Any:
        """The item of `_data` or `_grad` for `ctx`; or if that is `list`, all of them."""
        copies = self._initialized().values()
        return arr_list if ctx is list else arr_list[list(map(id, copies)).index(id(self._copy_on(ctx)))]

    def _load_init(self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current") -> None:
        self._check_loadable(data, cast_dtype)
        self._load(data, ctx, cast_dtype and dtype_source == "saved")


class Constant(Parameter):
    """A parameter that has `value` and is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else of_current_kind(array(value))
        init = initializer.Constant(self.value)
        super().__init__(name, shape=self.value.shape, dtype=self.value.dtype, init=init, differentiable=False)

    def _init_text(self) -> None:
        """Its values belong in the parameter file."""


def _listed(ctx: Contexts) -> list[Context]:
    contexts = [current_context()] if ctx is None else list(ctx) if isinstance(ctx, list | tuple) else [ctx]
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        raise TypeError(f"ctx must be a Context such as mx.cpu(), or a list of them, not {ctx!r}.")
    return contexts  # type: ignore[return-value]
