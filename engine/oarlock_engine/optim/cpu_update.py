"""An update rule as one compiled pass over memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import spans, together
from oarlock_engine.backends.cpu.generated import generated_loop
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.expression import PYTHON, Trace
from oarlock_engine.operators.math.update_rules import Rule, adam, sgd
from oarlock_engine.optim.updates import Buffers, PortableUpdate, traced

_LOOP = """\
    {scalars}
    for row in range(len(bounds)):
        part, lr, wd = slice(bounds[row, 0], bounds[row, 1]), rates[row], decays[row]
        {parts}
        for at in range(len(a0)):
            {body}
"""
_FLUSHED = "np.float32(0) if abs({0}) < np.float32(1e-35) else {0}"
"""The state of a dead unit decays into subnormal numbers, on which many CPUs are a hundred times slower."""


@functools.cache
def _loop(
    lines: tuple[str, ...], results: tuple[tuple[int, str], ...], scalars: int, fuses: bool
) -> Callable[..., Any]:
    columns = range(len(results) + 1)
    stores = (f"a{column}[at] = {_FLUSHED.format(value) if column else value}" for column, value in results)
    parts = {
        "scalars": "; ".join(f"s{at} = scalars[{at}]" for at in range(scalars)),
        "parts": "; ".join(f"a{at} = whole{at}[part]" for at in columns),
        "body": "\n            ".join([*(f"x{at} = a{at}[at]" for at in columns), *lines, *stores]),
    }
    arrays = ", ".join(f"whole{at}" for at in columns)
    return generated_loop(f"bounds, rates, decays, scalars, {arrays}", _LOOP.format(**parts), exactly=not fuses)


@functools.lru_cache(1024)
def _shared_out(size: int, bounds: tuple[tuple[int, int], ...]) -> list[np.ndarray]:
    """For each thread, where each weight starts and stops within that thread's share."""
    return [np.array(bounds, np.int64).clip(*span) for span in spans(size, size)]


class CompiledUpdate(PortableUpdate):
    name = "compiled"

    def __init__(self, device: Device, buffers: Sequence[Buffers]) -> None:
        super().__init__(device, buffers)
        self._flat = [[array.reshape(-1) for array in arrays] for arrays, _ in buffers]
        self._bounds = [_shared_out(each.arrays[0].size, tuple(each.bounds())) for each in buffers]

    @classmethod
    def takes(cls, device: Device, array: Array) -> bool:
        return super().takes(device, array) and array.flags.writeable

    def _run(self, rule: Rule, rates: Sequence[float], decays: Sequence[float]) -> None:
        results = traced(rule, trace := Trace(PYTHON))
        # Some of the others subtract nearly equal numbers, so they are rounded as they are written.
        loop = _loop(tuple(trace.lines), tuple(results), len(trace.scalars), fuses=rule.formula in (sgd, adam))
        scalars, table, first = np.array(trace.scalars, np.float32), np.array([rates, decays], np.float32), 0
        for arrays, by_thread in zip(self._flat, self._bounds):
            shared = table[0, first:], table[1, first:], scalars, *arrays
            together([functools.partial(loop, bounds, *shared) for bounds in by_thread])()
            first += len(by_thread[0])
