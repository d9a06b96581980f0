"""`mx.np.ndarray`."""

from typing import Any

import numpy as np

from oarlock_mx.context import cpu
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._methods import Methods


class ndarray(Methods, NDArray):  # type: ignore[misc]
    """An NDArray with NumPy's shapes, dtypes and methods. `mx.nd`'s operators take one too, and then give one."""

    __slots__ = ()
    _is_numpy = True
    # These give views.
    __getitem__ = NDArray.__getitem__

    @property
    def dtype(self) -> Any:
        return self._stored.dtype

    def as_in_ctx(self, ctx: Any) -> Any:
        return self.as_in_context(ctx)

    def item(self, *args: Any) -> Any:
        return self.asnumpy().item(*args)

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def __index__(self) -> int:
        return self.asnumpy().__index__()

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray.as_np_ndarray, (self.as_nd_ndarray(),)

    def __repr__(self) -> str:
        values = self.asnumpy()
        notes = [f"dtype={values.dtype}"] * (values.dtype not in (np.float32, np.bool_))
        notes += [f"ctx={self._context}"] * (self._context != cpu())
        return f"array({', '.join([np.array2string(values, separator=', ', prefix='array('), *notes])})"

    def __str__(self) -> str:
        return f"{self.asnumpy()}{'' if self._context == cpu() else f' @{self._context}'}"


ndarray._kind = ndarray
