"""The engine's exceptions."""


class EngineError(RuntimeError):
    """Something that the engine was asked to do is wrong or impossible. The API calls this `MXNetError`."""


class NodeError(EngineError):
    """A node failed while it ran. The cause, perhaps in a user's operator, is chained to it."""


class NotFiniteError(EngineError):
    """NaN or infinity was met, and the user asked to stop there."""


class FormatError(EngineError):
    """A file is not what it claims to be."""
