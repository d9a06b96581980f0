"""The engine's exceptions."""


class EngineError(RuntimeError):
    """Something that the engine was asked to do is wrong or impossible. The API calls this `MXNetError`."""


class NodeError(EngineError):
    """A node failed while it ran. The cause, perhaps in a user's operator, is chained to it."""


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
