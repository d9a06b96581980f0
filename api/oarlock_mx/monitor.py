"""Statistics of a model's outputs and weights, for finding where training goes wrong."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from oarlock_mx.base import _as_list
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = ["Monitor"]


class Monitor:
    """Every `interval` batches, takes `stat_func` of each array whose name matches `pattern`.

    The default statistic is the root mean square. `monitor_all` adds each operator's inputs to its outputs.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        if not interval > 0:
            raise ValueError(f"interval is a number of batches and must be positive, not {interval!r}.")
        self.interval = interval
        self.stat_func = stat_func or _root_mean_square
        self.re_prog = re.compile(pattern)
        self.sort = sort
        self.monitor_all = monitor_all
        self.activated = False
        self.step = 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def install(self, exe: Any) -> None:
        exe.set_monitor_callback(self.stat_helper, self.monitor_all)
        self.exes.append(exe)

    def stat_helper(self, name: str, array: NDArray) -> None:
        if self.activated and self.re_prog.match(name):
            # A statistic may be the array itself, whose memory the executor is about to reuse.
            self.queue.append((self.step, name, self.stat_func(array.copy())))

    def tic(self) -> None:
        """Call before a batch's forward."""
        if self.step % self.interval == 0:
            self.activated, self.queue = True, []
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call after the batch. Gives (batch, name, statistic as text), or nothing if the batch was not watched."""
        if not self.activated:
            return []
        for role in ("arg_dict", "aux_dict"):
            for executor in self.exes:
                for name, array in getattr(executor, role).items():
                    self.stat_helper(name, array)
        taken, self.queue, self.activated = self.queue, [], False
        if self.sort:
            taken.sort(key=lambda entry: entry[1])
        return [(step, name, "".join(map(_column, _as_list(statistic)))) for step, name, statistic in taken]

    def toc_print(self) -> None:
        for entry in self.toc():
            logging.info("Batch: %7d %-30s %s", *entry)


def _root_mean_square(array: NDArray) -> NDArray:
    return invoke("norm", [array.astype("float32", copy=False)], {}) / math.sqrt(array.size)


def _column(statistic: Any) -> str:
    if isinstance(statistic, NDArray):
        statistic = statistic.asscalar() if statistic.shape == (1,) else statistic.asnumpy()
    return f"{statistic!s}\t"
