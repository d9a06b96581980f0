"""An update rule as one compiled pass over memory."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, compiled_exactly, spans, together
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.expression import PYTHON, Trace
from oarlock_engine.operators.math.update_rules import Rule, adam, sgd
from oarlock_engine.optim.updates import PortableUpdate, Rows, traced
from oarlock_engine.support.atomic import replacing

_LOOP = """\
def {name}(table, rates, scalars, first, last):
    {scalars}
    for row in range(len(table)):
        start, stop = max(first, table[row, 0]), min(last, table[row, 1])
        if start >= stop:
            continue
        lr, wd, skipped = rates[0, row], rates[1, row], 4 * (start - table[row, 0])
        {arrays}
        for at in range(stop - start):
            {body}
"""
_FLUSHED = "np.float32(0) if abs({0}) < np.float32(1e-35) else {0}"
"""The state of a dead unit decays into subnormal numbers, on which many CPUs are a hundred times slower."""


@numba.extending.intrinsic
def _floats_at(context: Any, address: Any) -> Any:
    pointer = numba.types.CPointer(numba.float32)
    return pointer(address), lambda target, builder, _, given: builder.inttoptr(
        given[0], target.get_value_type(pointer)
    )


@functools.cache
def _loop(
    lines: tuple[str, ...], results: tuple[tuple[int, str], ...], scalars: int, fuses: bool
) -> Callable[..., Any]:
    columns = range(len(results) + 1)
    stores = (f"a{column}[at] = {_FLUSHED.format(value) if column else value}" for column, value in results)
    parts = {
        "scalars": "; ".join(f"s{at} = scalars[{at}]" for at in range(scalars)),
        "arrays": "; ".join(
            f"a{at} = carray(floats_at(table[row, {at + 2}] + skipped), stop - start)" for at in columns
        ),
        "body": "\n            ".join([*(f"x{at} = a{at}[at]" for at in columns), *lines, *stores]),
    }
    name = f"update_{hashlib.sha256(repr((_LOOP, parts, fuses)).encode()).hexdigest()[:24]}"
    source = _LOOP.format(name=name, **parts)
    # Numba caches only a function that has a file, and keeps the machine code beside it.
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock" / "updates" / f"{name}.py"
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(source.encode())
    scope: dict[str, Any] = {"__name__": __name__, "np": np, "carray": numba.carray, "floats_at": _floats_at}
    exec(compile(source, path, "exec"), scope)
    return (compiled if fuses else compiled_exactly)(scope[name])


class CompiledUpdate(PortableUpdate):
    name = "compiled"

    def __init__(self, device: Device, rows: Rows) -> None:
        super().__init__(device, rows)
        table, size = [], 0
        for row in rows:
            table.append([size, size := size + row[0].size, *(array.ctypes.data for array in row)])
        self._table = np.array(table, np.int64)
        """Where each weight would start and stop if all were laid end to end, and the addresses of its row."""
        self._spans = spans(size, size)

    @classmethod
    def takes(cls, device: Device, array: Array) -> bool:
        return super().takes(device, array) and array.flags.writeable

    def _run(self, rule: Rule, rates: Sequence[float], decays: Sequence[float]) -> None:
        results = traced(rule, trace := Trace(PYTHON))
        # Some of the others subtract nearly equal numbers, so they are rounded as they are written.
        loop = _loop(tuple(trace.lines), tuple(results), len(trace.scalars), fuses=rule.formula in (sgd, adam))
        shared = self._table, np.array([rates, decays], np.float32), np.array(trace.scalars, np.float32)
        together([functools.partial(loop, *shared, *span) for span in self._spans])()
