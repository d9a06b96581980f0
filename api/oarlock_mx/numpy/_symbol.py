"""The symbols of `mx.sym.np`."""

from typing import Any

from oarlock_mx.numpy._methods import Methods
from oarlock_mx.symbol.symbol import Symbol


class _Symbol(Methods, Symbol):  # type: ignore[misc]
    """It stands for an array, unless it has several outputs."""

    def __getitem__(self, key: Any) -> Any:
        if len(self) > 1 or isinstance(key, str):
            return Symbol.__getitem__(self, key).as_np_ndarray()
        return super().__getitem__(key)

    def __iter__(self) -> Any:
        return (each.as_np_ndarray() for each in super().__iter__())


_Symbol._kind = _Symbol
