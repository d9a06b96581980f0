"""The symbols of `mx.sym.np`."""

from typing import Any

from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.ir.inference import infer_dtypes
from oarlock_mx.numpy._dtypes import BOOL
from oarlock_mx.numpy._methods import FUNCTIONS, Methods
from oarlock_mx.numpy.families.extensions import masked
from oarlock_mx.symbol.symbol import Symbol, compose
from oarlock_mx.util import np_shape


class _Symbol(Methods, Symbol):  # type: ignore[misc]
    """It stands for an array, unless it has several outputs."""

    _is_numpy = True

    def __getitem__(self, key: Any) -> Any:
        if len(self) > 1 or isinstance(key, str) or (isinstance(key, int) and self._is_split()):
            return Symbol.__getitem__(self, key).as_np_ndarray()
        if isinstance(key, Symbol) and _is_mask(key):
            return masked(FUNCTIONS["_rows_for_mask"](self, key), key.as_np_ndarray())
        items = key if isinstance(key, tuple) else (key,)
        return self._window(items) if items and all(map(_is_basic, items)) else super().__getitem__(key)

    def _window(self, items: tuple[Any, ...]) -> Any:
        """With the nodes that MXNet has for it, so that it can read the file."""
        parts = [item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items]
        begin, end, step = zip(*((part.start, part.stop, part.step) for part in parts))
        with np_shape():
            window = compose("slice", [self], {"begin": begin, "end": end, "step": step})
        codes = [-2 if isinstance(item, slice) else -3 for item in items]
        return FUNCTIONS["npx.reshape"](window, (*codes, -4)) if -3 in codes else window

    def __iter__(self) -> Any:
        return (each.as_np_ndarray() for each in super().__iter__())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs).as_np_ndarray()

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol.as_np_ndarray, (self.as_nd_ndarray(),)

    def copy(self, order: str = "C") -> Any:
        return FUNCTIONS["copy"](self)


def _is_basic(item: Any) -> bool:
    return type(item) in (int, slice)


def _is_mask(key: Symbol) -> bool:
    """As far as the graph tells: an input's dtype is not known yet."""
    graph = key._graph
    return infer_dtypes(graph, {}, FLOAT32)[graph.canonical(graph.outputs[0])] == BOOL


_Symbol._kind = _Symbol
