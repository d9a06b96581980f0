"""Programs import this class of MXNet's internals without always using it, so only using it fails."""

from typing import Any

from oarlock_mx._unsupported import refusal

__all__ = ["DataParallelExecutorGroup"]


class DataParallelExecutorGroup:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(refusal("DataParallelExecutorGroup"))
