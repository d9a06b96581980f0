"""CachedOp: a symbol as a function of arrays."""

from collections.abc import Iterable
from typing import Any

from oarlock_mx.base import MXNetError
from oarlock_mx.context import current_context
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["CachedOp"]


class CachedOp:
    """It takes an array for each of the symbol's `list_inputs`, and is one step for autograd. `flags` are hints."""

    def __init__(self, sym: Any, flags: Iterable[tuple[str, Any]] = ()) -> None:
        # That module needs this package.
        from oarlock_mx._graph_parts import runnable

        self._names = sym.list_inputs()
        self._compiled = runnable(sym._graph)

    def __call__(self, *args: NDArray, out: Any = None) -> Any:
        if len(args) != len(self._names) or not all(isinstance(array, NDArray) for array in args):
            given = ", ".join(type(value).__name__ for value in args) or "nothing"
            raise MXNetError(f"This CachedOp takes an NDArray for each of {', '.join(self._names)}, but got {given}.")
        results = self._compiled(dict(zip(self._names, args)), {}, args[0].context if args else current_context())
        if out is None:
            return results[0] if len(results) == 1 else results
        for result, target in zip(results, [out] if isinstance(out, NDArray) else out, strict=True):
            result.copyto(target)
        return out
