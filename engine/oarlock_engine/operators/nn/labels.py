"""Reading class labels and indices, which may come in any dtype."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import CudaDevice
from oarlock_engine.ir.index_faults import out_of_range
from oarlock_engine.ir.operator import Call, IndexRange
from oarlock_engine.support.errors import OutOfRangeError


def as_indices(values: Array) -> Array:
    """`values` as integers. A fraction is cut off, towards zero."""
    return values.astype(np.int64, copy=False)


def check_on_host(call: Call, values: Array, allowed: IndexRange, name: str = "label") -> None:
    """Refuse a value out of range. A GPU's arrays are let through, since looking at them would stall its stream."""
    if call.device.kind != "cpu":
        return
    whole = np.trunc(values.astype(np.float64))
    valid = (whole >= 0) & (whole < allowed.size)
    if allowed.ignored is not None:
        valid |= whole == np.trunc(allowed.ignored)
    if not valid.all():
        ignored = "" if allowed.ignored is None else f", or be the ignored {allowed.ignored:g}"
        raise OutOfRangeError(f"{out_of_range(name, values[~valid][0], allowed.size)}{ignored}.")


def check_indices(call: Call, operator: str, values: Array, size: int, name: str) -> None:
    """Refuse an index out of range: on the host at once, and on a GPU when the host next reads from it."""
    check_on_host(call, values, IndexRange(size), name)
    if isinstance(call.device, CudaDevice) and values.size:
        with call.device.active():
            call.device.index_faults.note(f"{operator}: {name}", values, size)


def positions_along(xp: Any, length: int, axis: int, rank: int) -> Array:
    """0, 1, 2... along `axis`, shaped to broadcast. Comparing with it selects without indexing, which CuPy wraps."""
    return xp.arange(length).reshape([length if each == axis else 1 for each in range(rank)])
