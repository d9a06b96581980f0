"""The functions that choose an operator's attributes by the type of an argument."""

from typing import Any

import numpy as np

from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = ["histogram", "split_v2"]


def histogram(a: NDArray, bins: Any = 10, range: Any = None) -> Any:
    """The count in each bin, and the edges. `bins` is those edges, or a number of equal bins over `range`."""
    if isinstance(bins, NDArray):
        return invoke("_histogram", [a, bins], {})
    if range is None:
        return tuple(array(part, a.context) for part in np.histogram(a.asnumpy(), bins))
    return invoke("_histogram", [a], {"bin_cnt": bins, "range": range})


def split_v2(ary: NDArray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """`ary` cut into so many equal parts, or at each index of a tuple."""
    if isinstance(indices_or_sections, tuple | list):
        cuts = {"indices": (0, *indices_or_sections), "sections": 0}
    else:
        cuts = {"indices": (), "sections": indices_or_sections}
    return invoke("_split_v2", [ary], {**cuts, "axis": axis, "squeeze_axis": squeeze_axis})
