"""The functions that read ONNX's operators, and what each is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from oarlock_engine.formats.onnx.reading.tensors import Tensor
from oarlock_engine.support.errors import EngineError

Function = TypeVar("Function", bound=Callable[..., Any])


class Seen(NamedTuple):
    """A node, apart from its inputs and attributes."""

    kind: str
    opset: int
    outputs: int


class Reader(NamedTuple):
    function: Callable[..., Tensor | Sequence[Tensor]]
    """It takes a `Seen`, the inputs by position, with None for one that is left out, and the attributes by name."""
    known: Sequence[int]
    """The inputs that must follow from constants and shapes. It gets them as lists of numbers."""


READERS: dict[str, Reader] = {}


def reads(*kinds: str, known: Sequence[int] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        READERS.update(dict.fromkeys(kinds, Reader(function, known)))
        return function

    return register


def unsupported(what: str) -> EngineError:
    return EngineError(f"{what} is not supported.")
