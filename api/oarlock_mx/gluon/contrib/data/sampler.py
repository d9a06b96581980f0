"""Reading a dataset in strides."""

from oarlock_mx.base import RefusedValueError
from oarlock_mx.gluon.data.sampler import SequentialSampler

__all__ = ["IntervalSampler"]


class IntervalSampler(SequentialSampler):
    """0, `interval`, 2 * `interval` and so on. With `rollover` it starts again from 1, until it has given them all."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 1 <= interval <= length:
            raise RefusedValueError(f"interval must be from 1 to the length, {length}, not {interval}.")
        starts = range(interval if rollover else 1)
        self._indices = [index for start in starts for index in range(start, length, interval)]
