"""The engine's exceptions."""

import difflib
from collections.abc import Collection


class EngineError(RuntimeError):
    """Something that the engine was asked to do is wrong or impossible. The API calls this `MXNetError`."""


class NodeError(EngineError):
    """A node failed while it ran. The cause, perhaps in a user's operator, is chained to it."""


class OutOfRangeError(NodeError, IndexError):
    """An index or a label is out of range."""


class ConstraintError(NodeError, ValueError):
    """A condition that the program asked to have checked does not hold."""


def node_error(message: str, cause: Exception) -> NodeError:
    return (type(cause) if isinstance(cause, OutOfRangeError | ConstraintError) else NodeError)(message)


class NotFiniteError(EngineError):
    """NaN or infinity was met, and the user asked to stop there."""


class FormatError(EngineError):
    """A file is not what it claims to be."""


def raise_if_out_of_memory(error: Exception) -> None:
    """A lack of memory is no kernel's fault. CUDA's libraries each report it in words of their own."""
    if isinstance(error, MemoryError):
        raise error
    if any(words in str(error) for words in ("OUT_OF_MEMORY", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")):
        raise MemoryError(str(error)) from error


def did_you_mean(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    listed = ", ".join(list(known)[:12]) + (", ..." if len(known) > 12 else "")
    return f"Did you mean {close[0]!r}?" if close else f"It has {listed}."


def refusal(what: str) -> str:
    """The one way of saying that Oarlock lacks something of MXNet's."""
    return f"{what} is not supported by Oarlock; docs/mxnet.md lists what is."
