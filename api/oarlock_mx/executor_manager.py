"""The one name that data loaders import from this old part of MXNet."""

import itertools
from collections.abc import Sequence

from oarlock_engine.group import split_evenly
from oarlock_mx._calling import missing_attribute

__all__: list[str] = []


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each context's rows, in proportion to its load. Equal loads split as a Module's contexts do."""
    if not work_load_list or min(work_load_list) <= 0:
        raise ValueError(f"Every context needs a load above zero, not {list(work_load_list)}.")
    if len(set(work_load_list)) == 1:
        ends = [rows.stop for rows in split_evenly(batch_size, len(work_load_list))]
    else:
        ends = [round(batch_size * load / sum(work_load_list)) for load in itertools.accumulate(work_load_list)]
    slices = [slice(start, stop) for start, stop in itertools.pairwise([0, *ends])]
    if any(rows.start == rows.stop for rows in slices):
        raise ValueError(f"A batch of {batch_size} leaves no rows for some of the {len(slices)} contexts.")
    return slices


__getattr__ = missing_attribute(__name__)
