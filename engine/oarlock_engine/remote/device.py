"""A device as a script sees it when its work is queued: arrays are handles, and only a read waits."""

import collections
import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock_engine.ir.arrays import Array, DType, Shape, Spec
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.remote.interpreter import (
    Command,
    FailedResult,
    Lane,
    LaneAddress,
    ResultSlot,
    SpoiltError,
    running_lane,
    slot_numbered,
    takes_slots,
    values,
)
from oarlock_engine.support.errors import EngineError

if TYPE_CHECKING:
    from oarlock_engine.remote.team import Team

OBJECT = Spec((), np.dtype(object))
"""What a command gives if that is no array."""
_BATCH = 48
_WINDOW = 2**14
"""A script may be two of these ahead of a device. It is in commands, and an upload counts by its size."""
_BYTES_OF_A_COMMAND = 2**14

next_number = itertools.count(1).__next__
_is_ours: dict[str, bool] = {}
"""By file."""


class Handle(ResultSlot):
    """An array, or another object, that a queued device holds or will hold."""

    __slots__ = ("device", "is_lent", "number", "spec")
    is_handle = True

    def __init__(self, device: "QueuedDevice", spec: Spec) -> None:
        self.value = self.root = self.readers = None
        self.device = device
        self.spec = spec
        self.number = next_number()
        self.is_lent = False
        """A backward may refer to its memory."""

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape)

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    def get(self) -> np.ndarray:
        """A copy on the host, as from CuPy."""
        return self.device.to_host(self)

    def before_write(self) -> None:
        root = self.root or self
        if (bucket := self.device.team.bucket) is not None:
            bucket.written.add(root.number)
        if root.is_lent:
            root.is_lent = False
            self.device.taken_back.append(root)

    def __reduce__(self) -> tuple[Any, ...]:
        return slot_numbered, (self.number,)

    def __del__(self) -> None:
        self.device.dropped.append(self.number)


class QueuedDevice(Device):
    """Its commands go in batches to another worker, or wait in this process until the script does."""

    def __init__(self, team: "Team", address: LaneAddress, base: Device) -> None:
        """`base` is the device that would do its work if there were one worker and no queue."""
        self.team = team
        self.address = address
        self.base = base
        self.kind, self.index = base.kind, base.index
        self.lane = None if address.worker else Lane(team.interpreter, address.name, lambda: base)
        self.dropped = collections.deque[int](maxlen=None if address.worker else 0)
        self.taken_back = collections.deque[Handle]()
        """The backwards that refer to these get copies before the next command."""
        self.known: dict[Any, Any] = {}
        """For those who remember what they have sent."""
        self._unsent: list[Command] = []
        self._sending = threading.RLock()
        self._ahead = 0
        self._marker: Callable[[], Any] | None = None

    def run(self, function: Callable[..., Any], *arguments: Any, gives: Any = None) -> Any:
        """Queue it, and give handles for what it `gives`. Arguments that are not handles must stay as they are."""
        results: Any = [Handle(self, spec) for spec in gives] if type(gives) is list else gives and Handle(self, gives)
        if self.taken_back and function is not _take_back:
            self.run(_take_back, [self.taken_back.popleft() for _ in range(len(self.taken_back))])
        if self.team.is_forked or running_lane.get():
            if self.lane is not None:
                # An operator, or a loader's process, is using one of the script's own arrays.
                self.lane.perform(function, arguments, results)
                return results
            self.team.require_workers()
        command = function, arguments, results, scripts_line()
        if self.team.bucket is not None and self.team.put_off(self, command):
            return results
        self.queue(command)
        if self._ahead > _WINDOW:
            self._keep_pace()
        return results

    def queue(self, command: Command) -> None:
        self._ahead += 1
        if self.lane is not None:
            self.lane.commands.append(command)
            return
        with self._sending:
            self._unsent.append(command)
            if len(self._unsent) == 1:
                self.team.has_unsent.set()
            elif len(self._unsent) >= _BATCH:
                self.flush()

    def flush(self) -> None:
        if self._unsent or self.dropped:
            self.team.require_workers()
            with self._sending:
                commands, self._unsent = self._unsent, []
                dropped = [self.dropped.popleft() for _ in range(len(self.dropped))]
                self.team.interpreter.send(self.address.worker, "commands", self.address.name, commands, dropped)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Queue it. Calling the answer, once, waits for what it returns."""
        result, tag = self.run(function, *arguments, gives=OBJECT), next_number()
        if self.lane is not None and (running_lane.get() or self.team.is_forked):
            return lambda: result.value
        self.run(_reply, tag, result)
        return lambda: self.team.wait(tag, self.address.worker)

    def hold(self, value: Any, spec: Spec = OBJECT) -> Handle:
        """In this process the value itself, and elsewhere a copy, with any custom operators that it has."""
        if self.lane is None:
            return self.run(_unpacked, self.team.packed(value, self.address.worker), gives=spec)
        handle = Handle(self, spec)
        handle.value = value
        return handle

    def take(self, array: Any) -> Any:
        if type(array) is not Handle:
            return self._upload(array)
        if array.device is self:
            return array
        tag = next_number()
        array.device.run(_send, self.address.worker, tag, array)
        return self.run(_receive, tag, gives=array.spec)

    def copy(self, target: Any, source: Any) -> None:
        source = self.take(source)
        target.before_write()
        self.run(_copy, target, source)

    def array(self, source: Any, dtype: DType | None = None) -> Any:
        if isinstance(source, np.ndarray) and dtype is not None and dtype != source.dtype:
            source = HOST.array(source, dtype)
        taken = self.take(source)
        if taken is not source and (dtype is None or dtype == taken.dtype):
            return taken
        return self.run(_array, taken, dtype, gives=taken.spec if dtype is None else Spec(taken.shape, dtype))

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return self.run(_zeros, shape, dtype, gives=Spec(shape, dtype))

    empty = zeros

    def view(self, function: Callable[..., Array], array: Any, *arguments: Any, shape: Shape) -> Any:
        view = self.run(_view, function, array, arguments, gives=Spec(shape, array.dtype))
        view.root = array.root or array
        return view

    def contiguous(self, array: Any) -> Any:
        if array.ndim > 2:
            self.run(_make_contiguous, array)
        return array

    def to_host(self, array: Any) -> np.ndarray:
        return self.fetch(array)()

    def fetch(self, array: Any) -> Callable[[], np.ndarray]:
        return self.ask(_to_host, array)

    def synchronize(self) -> None:
        self.ask(_synchronize)()

    def time(self, work: Callable[[], object]) -> float:
        self.synchronize()
        start = time.perf_counter()
        work()
        self.synchronize()
        return time.perf_counter() - start

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _upload(self, array: Array) -> Handle:
        spec = Spec.of(array)
        self._ahead += spec.nbytes // _BYTES_OF_A_COMMAND
        if self.lane is not None:
            return self.hold(self.base.array(array), spec)
        is_large = spec.nbytes > _BYTES_OF_A_COMMAND and self.team.bucket is None
        on_host = np.asarray(HOST.take(array), order="C") if is_large else HOST.array(array)
        handle = self.run(_arrived, on_host, gives=spec)
        if is_large:
            # It has not been copied, and its owner may change it.
            self.flush()
        return handle

    def _keep_pace(self) -> None:
        self._ahead = 0
        if self.lane is not None:
            self.team.catch_up()
            return
        earlier, self._marker = self._marker, self.ask(_synchronize)
        if earlier is not None:
            earlier()

    def __repr__(self) -> str:
        return self.address.name

    def __reduce__(self) -> Any:
        raise EngineError(f"An object that is bound to {self} of a running script cannot be pickled.")


def scripts_line() -> tuple[str, int]:
    frame = sys._getframe(2)
    while True:
        if (is_ours := _is_ours.get(file := frame.f_code.co_filename)) is None:
            module = str(frame.f_globals.get("__name__"))
            is_ours = _is_ours[file] = module.startswith("oarlock_") or module in ("contextlib", "functools")
        if not is_ours or frame.f_back is None:
            return file, frame.f_lineno
        frame = frame.f_back


def _unpacked(device: Device, unpack: Callable[[], Any]) -> Any:
    return unpack()


def _arrived(device: Device, array: np.ndarray) -> Array:
    return device.take(array) if array.flags.writeable else device.array(array)


def _copy(device: Device, target: Array, source: Array) -> None:
    device.copy(target, source)


def _array(device: Device, source: Array, dtype: DType | None) -> Array:
    return device.array(source, dtype)


def _zeros(device: Device, shape: Shape, dtype: DType) -> Array:
    return device.zeros(shape, dtype)


def _to_host(device: Device, array: Array) -> np.ndarray:
    return device.to_host(array)


def _synchronize(device: Device) -> None:
    device.synchronize()


@takes_slots
def _view(lane: Lane, function: Callable[..., Array], slot: ResultSlot, arguments: tuple[Any, ...]) -> Array:
    lane.results.root = slot.root or slot
    return lane.device.run(function, values(slot), *arguments)


@takes_slots
def _make_contiguous(lane: Lane, slot: ResultSlot) -> None:
    slot.value = lane.device.contiguous(values(slot))


@takes_slots
def _take_back(lane: Lane, slots: list[ResultSlot]) -> None:
    for slot in slots:
        readers, slot.readers = slot.readers, None
        for kept in readers or ():
            kept.copy_on(lane.device)


@takes_slots
def _reply(lane: Lane, tag: int, slot: ResultSlot) -> None:
    lane.interpreter.send(0, "mail", tag, slot.value)


@takes_slots
def _send(lane: Lane, worker: int, tag: int, slot: ResultSlot) -> None:
    sent: Any = FailedResult(f"{lane.address.name} could not send an array.")
    try:
        sent = (lane.device.array if worker == lane.address.worker else lane.device.to_host)(values(slot))
    except SpoiltError:
        sent = slot.value
    finally:
        lane.interpreter.send(worker, "mail", tag, sent)


@takes_slots
def _receive(lane: Lane, tag: int) -> Array:
    return lane.device.take(values(ResultSlot(lane.receive(tag))))
