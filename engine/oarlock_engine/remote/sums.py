"""Summing arrays over queued devices. Sums that follow each other are put off, and made as one."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, DType, Shape, Spec, widened
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import FlatSums
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.remote.device import Handle, QueuedDevice, next_number
from oarlock_engine.remote.interpreter import (
    Command,
    FailedResult,
    Lane,
    LaneAddress,
    ResultSlot,
    SpoiltError,
    takes_slots,
)

_MOST_MAILED = {"cpu": 2**20, "gpu": 2**16}
"""Elements that a worker sends straight to the others. Up to this, that is done sooner than an exchange's meeting."""


@dataclasses.dataclass
class Bucket:
    """Sums that are yet to be queued, and the commands that are to follow them."""

    line: tuple[str, int]
    sums: dict[tuple[tuple[QueuedDevice, ...], DType], list[tuple[Sequence[Handle], list[Handle]]]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    later: list[tuple[QueuedDevice, Command]] = dataclasses.field(default_factory=list)
    written: set[int] = dataclasses.field(default_factory=set)
    """The numbers of the handles that those commands change."""

    def can_take(self, parts: Sequence[Handle]) -> bool:
        return not any((part.root or part).number in self.written for part in parts)

    def add(self, parts: Sequence[Handle]) -> list[Handle]:
        """There is one on each device. Each gets the total, in float32 or wider, for reading only."""
        spec = Spec(parts[0].shape, widened(parts[0].dtype))
        totals = [Handle(part.device, spec) for part in parts]
        self.sums[tuple(part.device for part in parts), spec.dtype].append((parts, totals))
        self.written.update(total.number for total in totals)
        return totals

    def queue(self) -> None:
        for (devices, dtype), rows in self.sums.items():
            tag, members = next_number(), tuple(device.address for device in devices)
            shapes = tuple(parts[0].shape for parts, _ in rows)
            for at, device in enumerate(devices):
                arguments = tag, members, shapes, dtype, [parts[at] for parts, _ in rows]
                device.queue((_sum, arguments, [totals[at] for _, totals in rows], self.line))
        for device, command in self.later:
            device.queue(command)


@takes_slots
def _sum(
    lane: Lane,
    tag: int,
    members: Sequence[LaneAddress],
    shapes: Sequence[Shape],
    dtype: DType,
    slots: Sequence[ResultSlot],
) -> list[Array]:
    """A worker's first member adds up that worker's parts, meets the other workers, and hands the totals round."""
    interpreter, device = lane.interpreter, lane.device
    # The others would wait for a member that stayed away, so one whose part has failed brings zeros.
    failure = next((slot.value for slot in slots if type(slot.value) is FailedResult), None)
    own = [slot.value for slot in slots] if failure is None else [device.zeros(shape, dtype) for shape in shapes]
    first, *others = (member for member in members if member.worker == interpreter.rank)
    if lane.address != first:
        interpreter.deliver("mail", (tag, lane.address), own)
        totals = lane.receive((tag, lane.address, "totals"))
    else:
        totals = FailedResult(f"The sum over {', '.join(member.name for member in members)} failed.")
        try:
            parts = [own, *(lane.receive((tag, member)) for member in others)]
            workers = tuple(sorted({member.worker for member in members}))
            totals = _totals(lane, tag, workers, parts, dtype)
        finally:
            for member in others:
                interpreter.deliver("mail", (tag, member, "totals"), totals)
    if failure is not None or type(totals) is FailedResult:
        raise SpoiltError(failure or totals)
    return totals


def _totals(
    lane: Lane, tag: int, workers: tuple[int, ...], parts: Sequence[Sequence[Array]], dtype: DType
) -> list[Array]:
    """They are views of one flat array, which is what travels."""
    interpreter, device = lane.interpreter, lane.device
    with device.active():
        flat, *others = (
            device.xp.concatenate([device.take(array).reshape(-1) for array in part]).astype(dtype, copy=False)
            for part in parts
        )
        for other in others:
            flat += other
        if dtype in (FLOAT32, FLOAT64) and flat.size * (len(workers) - 1) > _MOST_MAILED[device.kind]:
            if workers not in interpreter.sums:
                interpreter.sums[workers] = FlatSums(functools.partial(_connect, lane, workers, itertools.count()))
            interpreter.sums[workers].sum_in_place(device, [flat])
        elif len(workers) > 1:
            on_host = HOST.take(flat)
            for worker in workers:
                interpreter.send(worker, "mail", (tag, interpreter.rank), on_host)
            flat = device.take(functools.reduce(np.add, [lane.receive((tag, worker)) for worker in workers]))
    ends = itertools.accumulate(array.size for array in parts[0])
    return [flat[end - array.size : end].reshape(array.shape) for array, end in zip(parts[0], ends)]


def _connect(lane: Lane, workers: tuple[int, ...], numbers: Any, device: Device, layout: FlatLayout) -> Exchange:
    assert lane.interpreter.network is not None
    return lane.interpreter.network.exchange(f"sums-{workers}-{next(numbers)}", workers, device, layout)
