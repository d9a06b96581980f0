"""`mx.autograd`: gradients of NDArray computations. The modes belong to the thread that sets them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.operator import Arrays
from oarlock_mx import _tape
from oarlock_mx._calling import missing_attribute
from oarlock_mx._higher_order import recorded_gradients
from oarlock_mx._progress import progress
from oarlock_mx._recorded_symbol import get_symbol
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = [
    "Function",
    "NDArray",
    "backward",
    "get_symbol",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def is_recording() -> bool:
    return _tape.recording.get()


def is_training() -> bool:
    return _tape.training.get()


def set_recording(is_recording: bool) -> bool:
    """Returns the mode that it replaces."""
    before = _tape.recording.get()
    _tape.recording.set(bool(is_recording))
    return before


def set_training(train_mode: bool) -> bool:
    """Returns the mode that it replaces."""
    before = _tape.training.get()
    _tape.training.set(bool(train_mode))
    return before


class _Modes:
    """Unlike a generator's context manager, it can be kept and entered again."""

    def __init__(self, records: bool | None, trains: bool) -> None:
        self._wanted = records, trains
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        if self._wanted[0]:
            progress.spend_on("compute")
        self._entered.append(_tape.modes(*self._wanted))
        self._entered[-1].__enter__()

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__(None, None, None)


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Inside it, what is computed from arrays with a gradient attached can be differentiated."""
    return _Modes(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    return _Modes(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Inside it, operators such as Dropout and BatchNorm behave as in training, recorded or not."""
    return _Modes(None, True)


def predict_mode() -> AbstractContextManager[None]:
    return _Modes(None, False)


def mark_variables(variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write") -> None:
    """As `attach_grad`, with the arrays that the gradients go to."""
    variables, gradients = _listed("variables", variables), _listed("gradients", gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    if not len(variables) == len(gradients) == len(requests):
        raise ValueError(f"{len(variables)} variables have {len(gradients)} gradients and {len(requests)} grad_reqs.")
    for variable, gradient, request in zip(variables, gradients, requests):
        _tape.mark(variable, gradient, request)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Fill the `grad` of every variable behind `heads`. A head gradient is ones unless given."""
    _tape.backward(*_paired(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """The gradients of `variables`, as new arrays. Their `grad` is left alone.

    With `create_graph`, how they were computed is recorded, so that they have gradients too.
    """
    asked, (heads, head_grads) = _listed("variables", variables), _paired(heads, head_grads)
    steps, reached = _tape.behind(_tape.head_sources(heads, head_grads))
    for position, array in enumerate(asked):
        if not isinstance(array._source, _tape.Variable):
            raise MXNetError(f"Variable {position} needs attach_grad() before the computation is recorded.")
        if array._source not in reached:
            raise MXNetError(f"The heads were not computed from variable {position}.")
    with _tape.modes(bool(create_graph), train_mode):
        if create_graph:
            results = recorded_gradients(heads, head_grads, asked)
        else:
            found = _tape.gradients(heads, head_grads)[0]
            results = [_like(array, found[array._source]) for array in asked]
    if not (create_graph if retain_graph is None else retain_graph):
        _tape.release(steps)
    return results


def _like(array: NDArray, values: Any) -> NDArray:
    device = array._device
    if array.grad is not None and array.grad._is_sparse:
        result: Any = array.grad.zeros_like()
        result._take_gradient(values, adds=False)
        return result
    return array._kind(device.zeros(*Spec.of(array._stored)) if values is None else device.array(values), array.context)


class Function:
    """A computation with a gradient of its own. Subclasses define `forward` and `backward`, which run unrecorded.

    An instance keeps what one call saved, so each recorded call needs a new one.
    """

    saved_tensors: tuple[Any, ...] = ()
    _recorded = False

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args
        self._saved_writes = [
            (memory, memory.writes) for memory in (_tape.memory_of(arg) for arg in args if isinstance(arg, NDArray))
        ]

    def forward(self, *inputs: NDArray) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def backward(self, *output_grads: NDArray) -> Any:
        """A gradient for each input of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} must define backward.")

    def __call__(self, *inputs: NDArray) -> Any:
        name = type(self).__name__
        if self._recorded:
            raise MXNetError(f"This {name} holds what its last call saved. Make a new one for each call.")
        with _tape.modes(records=False):
            returned = self.forward(*inputs)
        if not is_recording():
            return returned
        self._recorded = True
        arguments = _listed(f"The inputs of {name}", inputs)
        # New handles, since forward may return an input, whose own place on the tape must stay.
        outputs = [output.detach() for output in _listed(f"The outputs of {name}", returned)]
        wanted = [(output._device, Spec.of(output._stored), output.context, output._kind) for output in outputs]
        shapes = [argument.shape for argument in arguments]

        def differentiate(grads: Arrays) -> Arrays:
            if any(memory.writes != writes for memory, writes in getattr(self, "_saved_writes", ())):
                raise MXNetError(f"An array that {name} saved for backward was changed in place since.")
            given = [
                kind(device.zeros(*spec) if grad is None else device.array(grad), ctx)
                for grad, (device, spec, ctx, kind) in zip(grads, wanted)
            ]
            results = _listed(f"What {name}.backward returns", self.backward(*given))
            if (found := [result.shape for result in results]) != shapes:
                raise MXNetError(f"{name}.backward gave gradients of shapes {found} for inputs of shapes {shapes}.")
            return [result._device.array(result._stored) for result in results]

        _tape.record_step(arguments, outputs, differentiate)
        return outputs[0] if isinstance(returned, NDArray) else tuple(outputs)


def _listed(what: str, arrays: Any, allow_none: bool = False) -> list[Any]:
    listed = list(arrays) if isinstance(arrays, list | tuple) else [arrays]
    for item in listed:
        if not (isinstance(item, NDArray) or (allow_none and item is None)):
            raise TypeError(f"{what} must be NDArrays, not {type(item).__name__}.")
    return listed


def _paired(heads: Any, head_grads: Any) -> tuple[list[NDArray], list[NDArray | None]]:
    heads = _listed("heads", heads)
    grads = [None] * len(heads) if head_grads is None else _listed("head_grads", head_grads, allow_none=True)
    if len(grads) != len(heads):
        raise ValueError(f"There are {len(heads)} heads, but {len(grads)} head gradients.")
    return heads, grads


__getattr__ = missing_attribute(__name__)
