"""Splitting a batch among contexts. Data loaders import `_split_input_slice` from this old part of MXNet."""

import itertools
from collections.abc import Sequence

from oarlock_engine.parallel.group import split_evenly
from oarlock_mx._calling import missing_attribute

__all__: list[str] = []


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each context's rows, in proportion to its load."""
    if not work_load_list or min(work_load_list) <= 0:
        raise ValueError(f"Every context needs a load above zero, not {list(work_load_list)}.")
    parts = _split_rows(batch_size, work_load_list)
    if not all(parts):
        raise ValueError(f"A batch of {batch_size} leaves no rows for some of the {len(parts)} contexts.")
    return [slice(rows.start, rows.stop) for rows in parts]


def _split_rows(count: int, loads: Sequence[float]) -> list[range]:
    """As MXNet splits, since BatchNorm's results depend on it: each share is rounded, and the last takes the rest.

    Where that leaves a context without rows, which MXNet refuses, equal loads split evenly.
    """
    ends = itertools.accumulate(round(load * count / sum(loads)) for load in loads[:-1])
    parts = [range(start, stop) for start, stop in itertools.pairwise([0, *ends, count])]
    return parts if all(parts) or len(set(loads)) > 1 else split_evenly(count, len(loads))


__getattr__ = missing_attribute(__name__)
