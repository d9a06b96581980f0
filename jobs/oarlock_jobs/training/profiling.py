"""The profile of a few steps of a model job, over all its workers."""

import contextlib
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from oarlock_engine.ir.devices import Device
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.profile import Profile, chrome_trace

T = TypeVar("T")


class StepProfiler:
    """It leaves out the first step, which plans and compiles, and whatever happens between epochs."""

    def __init__(self, steps: int, device: Device, exchange: Exchange, outputs: Path) -> None:
        self._wanted = steps
        self._device = device
        self._exchange = exchange
        self._outputs = outputs
        self._profile = Profile(exchange.rank)
        self._steps_seen = 0

    @property
    def _is_on(self) -> bool:
        return 0 < self._steps_seen <= self._wanted

    def steps(self, batches: Iterator[T]) -> Generator[T, None, None]:
        """The same batches. Each is a step, which lasts until the next is asked for."""
        while True:
            with self.span("Waiting for data"):
                batch = next(batches, None)
            if batch is None:
                return
            with probes.probing(self._profile) if self._is_on else contextlib.nullcontext():
                yield batch
            self._steps_seen += 1
            if self._steps_seen > self._wanted:
                self.finish()

    def span(self, what: str) -> AbstractContextManager[None]:
        if not self._is_on:
            return contextlib.nullcontext()
        return self._profile.span(probes.Visit(what, "other", "", self._device))

    def finish(self) -> None:
        """Every worker must call this at the same point. Only the first call does anything."""
        wanted, self._wanted = self._wanted, 0
        if not wanted:
            return
        found = self._exchange.gather((self._profile.table(), self._profile.events), to_all=False)
        if self._exchange.rank == 0:
            steps = min(wanted, max(self._steps_seen - 1, 0))
            tables = [f"Worker {rank}, over {steps} steps:\n{table}" for rank, (table, _) in enumerate(found)]
            print(tables[0], end="")
            (self._outputs / "profile.txt").write_text("\n".join(tables), "utf-8")
            (self._outputs / "profile.json").write_text(chrome_trace(event for _, events in found for event in events))
