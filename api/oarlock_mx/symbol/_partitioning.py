"""The functions that choose an operator's attributes by the type of an argument."""

from typing import Any

from oarlock_mx.symbol.symbol import Symbol, compose

__all__ = ["histogram", "split_v2"]


def histogram(a: Symbol, bins: Any = 10, range: Any = None, **kwargs: Any) -> Symbol:
    """The count in each bin, and the edges. `bins` is those edges, or a number of equal bins over `range`."""
    if isinstance(bins, Symbol):
        return compose("_histogram", [a, bins], kwargs)
    return compose("_histogram", [a], {"bin_cnt": bins, "range": range, **kwargs})


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """`ary` cut into so many equal parts, or at each index of a tuple."""
    if isinstance(indices_or_sections, tuple | list):
        cuts = {"indices": (0, *indices_or_sections), "sections": 0}
    else:
        cuts = {"indices": (), "sections": indices_or_sections}
    return compose("_split_v2", [ary], {**cuts, "axis": axis, "squeeze_axis": squeeze_axis})
