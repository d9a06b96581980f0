"""`mx.contrib.autograd`: the forerunner of `mx.autograd`, in which training and recording are one mode."""

from contextlib import AbstractContextManager
from typing import Any

from oarlock_mx import autograd
from oarlock_mx._calling import missing_attribute
from oarlock_mx.autograd import mark_variables

__all__ = ["backward", "compute_gradient", "mark_variables", "set_is_training", "test_section", "train_section"]


def set_is_training(is_train: bool) -> bool:
    """Returns the mode that it replaces."""
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


def train_section() -> AbstractContextManager[None]:
    return autograd.record()


def test_section() -> AbstractContextManager[None]:
    return autograd.pause()


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    backward(outputs)


__getattr__ = missing_attribute(__name__)
