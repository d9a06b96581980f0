"""An update rule as one launch for a set of flat buffers, or for many weights that lie apart."""

import functools
from collections.abc import Sequence

import numpy as np

from oarlock_engine.backends.cuda.launching import THREADS, assemble, launch
from oarlock_engine.ir.arrays import FLOAT32, INT64, Array, CupyArray, DType
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.expression import C, Term, Trace
from oarlock_engine.operators.math.update_rules import Rule
from oarlock_engine.optim.updates import Buffers, PortableUpdate, Rates, traced

_LANES = 4
_CHUNK = 4 * THREADS * _LANES
_MOST_ADDRESSES = 192
"""Of arrays, among a launch's arguments."""
_NEVER_SKIP = (1.0, 0.0)


@functools.lru_cache(1024)
def _uploaded(device: Device, values: tuple[float, ...], dtype: DType) -> Array:
    """Tables seldom change from step to step, and a copy from the host would hold the step up."""
    return device.array(np.array(values, dtype))


@functools.cache
def _source(lines: tuple[str, ...], results: tuple[tuple[int, str], ...], scalars: int, sets: int) -> str:
    columns = range(len(results) + 1)
    reads = (f"const float x{column} = values[{column}][lane];" for column in columns)
    writes = (f"values[{column}][lane] = {value};" for column, value in results)
    arrays = [f"float* a{number}_{at}" for number in range(sets) for at in columns]
    parameters = ", ".join([*arrays, *(f"float s{at}" for at in range(scalars))])
    chosen = ", ".join("".join(f"set == {n} ? a{n}_{at} : " for n in range(1, sets)) + f"a0_{at}" for at in columns)
    formula = " ".join([*reads, *lines, *writes])
    return assemble("updates", LANES=_LANES, CHUNK=_CHUNK, PARAMETERS=parameters, ARRAYS=chosen, FORMULA=formula)


class CudaUpdate(PortableUpdate):
    name = "cuda"

    def __init__(self, device: Device, buffers: Sequence[Buffers]) -> None:
        super().__init__(device, buffers)
        table: list[int] = []
        self._launches = []
        width = len(buffers[0].arrays)
        self._sets = sets = 1 if len(buffers) == 1 else _MOST_ADDRESSES // width
        for group in (buffers[start : start + sets] for start in range(0, len(buffers), sets)):
            first, blocks = len(table) // 4, 0
            for number, each in enumerate(group):
                for start, stop in each.bounds():
                    table += [blocks, start, stop, number]
                    blocks += -(-(stop - start) // _CHUNK)
            arrays = [array for each in group for array in each.arrays] + [None] * (width * (sets - len(group)))
            self._launches.append(((max(blocks, 1),), (first, len(table) // 4, *arrays)))
        self._table = _uploaded(device, tuple(table), INT64)

    @classmethod
    def takes(cls, device: Device, array: CupyArray) -> bool:
        return super().takes(device, array) and array.device.id == device.index and not array.data.ptr % (4 * _LANES)

    def apply(self, rule: Rule, rates: Rates, verdict: Array | None = None) -> None:
        device, trace = self.device, Trace(C)
        # The verdict stays on the GPU, so what follows from it is worked out there.
        rescale, number = rule.rescale * Term(trace, "unscale"), rule.number - Term(trace, "skipped")
        results = traced(rule._replace(rescale=rescale, number=number), trace)
        source = _source(tuple(trace.lines), tuple(results), len(trace.scalars), self._sets)
        settings = _uploaded(
            device, tuple(value for pair in zip(rates.factors, rates.decays) for value in pair), FLOAT32
        )
        tables = self._table, settings, _uploaded(device, _NEVER_SKIP, FLOAT32) if verdict is None else verdict
        with device.active():
            for grid, own in self._launches:
                launch(source, "update", grid, (THREADS,), *tables, float(rates.rate), *own, *trace.scalars)()
