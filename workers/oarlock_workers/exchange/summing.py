"""The order in which gradients are added, which is fixed so that a run can be repeated to the bit."""

from collections.abc import Mapping

import numpy as np

_BLOCK = 2**15
"""Elements summed at a time, so that the partial sums stay in cache."""


def sum_in_order(total: np.ndarray, parts: Mapping[int, np.ndarray]) -> None:
    """`parts` are by rank, and a host's sum goes by its first worker's. `total` may be one of the first two.

    Ranks are added in pairs, then those in pairs, and so on. So the bits are the same however the workers are divided
    among hosts, if each host has a whole branch of that tree: 8 workers as 8, as 4 + 4, or as 4 + 2 + 1 + 1.
    """
    ranks = sorted(parts)
    if len(ranks) == 1:
        total[:] = parts[ranks[0]]
        return
    step = _BLOCK if len(ranks) > 2 else max(len(total), 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(total), step):
            block = slice(first, first + step)
            _add(parts, ranks, block, total[block])


def _add(parts: Mapping[int, np.ndarray], ranks: list[int], block: slice, out: np.ndarray | None) -> np.ndarray:
    if len(ranks) == 1:
        return parts[ranks[0]][block]
    level = (ranks[0] ^ ranks[-1]).bit_length() - 1
    middle = ranks.index(next(rank for rank in ranks if rank >> level & 1))
    return np.add(_add(parts, ranks[:middle], block, out), _add(parts, ranks[middle:], block, None), out=out)
