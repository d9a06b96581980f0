"""`mx.contrib.autograd`: the forerunner of `mx.autograd`, in which training and recording are one mode."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from oarlock_mx import autograd
from oarlock_mx._calling import missing_attribute
from oarlock_mx.autograd import mark_variables
from oarlock_mx.base import _as_list

__all__ = [
    "TrainingStateScope",
    "backward",
    "compute_gradient",
    "grad",
    "grad_and_loss",
    "mark_variables",
    "set_is_training",
    "test_section",
    "train_section",
]


def set_is_training(is_train: bool) -> bool:
    """Returns the mode that it replaces."""
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


class TrainingStateScope(autograd._Modes):
    def __init__(self, enter_state: bool) -> None:
        super().__init__(enter_state, enter_state)


def train_section() -> AbstractContextManager[None]:
    return autograd.record()


def test_section() -> AbstractContextManager[None]:
    return autograd.pause()


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    backward(outputs)


def grad_and_loss(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """A function that gives the gradients of `func`'s arguments, or of those at `argnum`, and its result."""

    @functools.wraps(func)
    def differentiated(*args: Any) -> tuple[list[Any], Any]:
        variables = list(args) if argnum is None else [args[position] for position in _as_list(argnum)]
        gradients = [variable.zeros_like() for variable in variables]
        mark_variables(variables, gradients)
        with train_section():
            result = func(*args)
        backward(result)
        return gradients, result

    return differentiated


def grad(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])


__getattr__ = missing_attribute(__name__)
