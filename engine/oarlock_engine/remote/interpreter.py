"""A worker's side of queued devices: it runs each one's commands in order, and carries values between them."""

import collections
import contextvars
import functools
import itertools
import socket
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.meeting import current_meeting
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import FlatSums
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.support.errors import EngineError

_BEAT_SECONDS = 0.5
_Function = TypeVar("_Function", bound=Callable[..., Any])


class ResultSlot:
    """Where a command leaves a result. The value goes when the last command or handle that names it does."""

    __slots__ = ("readers", "root", "value")

    def __init__(self, value: Any = None) -> None:
        self.value = value
        self.root: Any = None
        """For a view, the slot whose memory it shares."""
        self.readers: weakref.WeakSet[Any] | None = None


class FailedResult(NamedTuple):
    """In place of the results of a command that failed, and of all that is computed from those."""

    message: str


class LaneAddress(NamedTuple):
    """Of a queued device."""

    worker: int
    name: str


Command = tuple[Callable[..., Any], tuple[Any, ...], ResultSlot | list[ResultSlot] | None, tuple[str, int]]
"""A function, its arguments after the device, where its results go, and the script's file and line."""


class Network(Protocol):
    def send(self, worker: int, message: tuple[Any, ...]) -> None:
        """Have that worker's interpreter `deliver` it. Arrays in it have been read when this returns."""

    def exchange(self, name: str, workers: Sequence[int], device: Device, layout: FlatLayout) -> Exchange:
        """Among these workers, which all ask by this name."""

    def abort(self, message: str) -> None:
        """Release whoever waits in one of this process's exchanges."""


class SpoiltError(Exception):
    """An argument is the result of a failure that has been reported."""


_slots: dict[int, ResultSlot] = collections.defaultdict(ResultSlot)
running_lane = contextvars.ContextVar["Lane | None"]("running_lane", default=None)


def slot_numbered(number: int) -> ResultSlot:
    """What a script's handle becomes on its worker."""
    return _slots[number]


def takes_slots(function: _Function) -> _Function:
    """For a command that gets its lane and the slots themselves, in place of the device and the slots' values."""
    function.takes_slots = True  # type: ignore[attr-defined]
    return function


def values(item: Any) -> Any:
    """With a value for each slot, in lists and dicts too."""
    if isinstance(item, ResultSlot):
        if type(value := item.value) is FailedResult:
            raise SpoiltError(value)
        return value
    if type(item) is list:
        return [values(each) for each in item]
    return {key: values(each) for key, each in item.items()} if type(item) is dict else item


def fill(results: ResultSlot | list[ResultSlot] | None, returned: Any) -> None:
    if type(results) is list:
        for slot, value in zip(results, returned, strict=True):
            slot.value = value
    elif results is not None:
        results.value = returned  # type: ignore[union-attr]


class Lane:
    """One queued device. It has a thread, so that a command can wait for another lane in the middle of a graph."""

    def __init__(self, interpreter: "Interpreter", name: str, device: Callable[[], Device]) -> None:
        self.interpreter = interpreter
        self.address = LaneAddress(interpreter.rank, name)
        self.commands: collections.deque[Command] = collections.deque()
        self.awaited: Hashable = None
        self.results: Any = None
        """The slots of the command that is running."""
        self._find_device = device
        self._meetings = itertools.count()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    @functools.cached_property
    def device(self) -> Device:
        return self._find_device()

    def can_go_on(self) -> bool:
        return bool(self.commands) if self.awaited is None else self.awaited in self.interpreter.mail

    def receive(self, tag: Hashable) -> Any:
        """Other lanes run meanwhile. The deadline is the script's, which may take its time over the sender's part."""
        interpreter = self.interpreter
        if tag not in interpreter.mail:
            self.awaited = tag
            interpreter.take_turn(self)
        return interpreter.mail.pop(tag)

    def perform(self, function: Any, arguments: tuple[Any, ...], results: Any) -> None:
        outer, self.results = self.results, results
        try:
            if hasattr(function, "takes_slots"):
                fill(results, function(self, *arguments))
            else:
                fill(results, self.device.run(function, *map(values, arguments)))
        finally:
            self.results = outer

    def _serve(self) -> None:
        running_lane.set(self)
        current_meeting.set(self._meet)
        next_beat = 0.0
        while True:
            self.interpreter.take_turn(self)
            while self.commands:
                self._run(*self.commands.popleft())
                if self.address.worker and (now := time.monotonic()) > next_beat:
                    next_beat = now + _BEAT_SECONDS
                    self.interpreter.send(0, "beat")

    def _run(self, function: Any, arguments: tuple[Any, ...], results: Any, line: tuple[str, int]) -> None:
        try:
            self.perform(function, arguments, results)
            return
        except SpoiltError as spoilt:
            failure = spoilt.args[0]
        except BaseException as error:
            failure = FailedResult(self._explain(error, line))
            self.interpreter.send(0, "failure", failure)
        fill(results, [failure] * len(results) if type(results) is list else failure)

    def _explain(self, error: BaseException, line: tuple[str, int]) -> str:
        cause = str(error) if isinstance(error, EngineError) else f"{type(error).__name__}: {error}"
        frames = "".join(traceback.format_exception(error.__cause__ or error))
        where = f"Worker {self.address.worker} on {socket.gethostname()}"
        return f"{where}, on {self.address.name} for line {line[1]} of {line[0]}: {cause}\n\n{frames}"

    def _meet(self, name: str, members: int, own: np.ndarray) -> list[np.ndarray]:
        tag = self.address.name, next(self._meetings)
        self.interpreter.send(0, "meeting", name, members, (self.address, tag, own))
        if type(answer := self.receive(tag)) is FailedResult:
            raise EngineError(answer.message)
        return answer


class Interpreter:
    """One lane runs at a time, since they share a device. In the script's process they run only while it waits."""

    def __init__(self, rank: int, network: Network | None, device: Callable[[], Device] | None = None) -> None:
        """`device` is that of a worker in another process than the script."""
        self.rank = rank
        self.network = network
        self.changed = threading.Condition()
        self.mail: dict[Hashable, Any] = {}
        self.failures: list[FailedResult] = []
        self.lanes: dict[str, Lane] = {}
        self.running: Lane | None = None
        self.waiters = 1 if rank else 0
        self.meetings: dict[str, tuple[int, list[tuple[LaneAddress, Hashable, np.ndarray]]]] = {}
        """On worker 0, those that still lack members: how many they need, and who has come."""
        self.beats = 0
        """On worker 0. It grows while the others get on with their work, however long their queues are."""
        self.sums: dict[tuple[int, ...], FlatSums] = {}
        """By the workers that take part."""
        self._device = device

    def is_quiet(self) -> bool:
        return self.running is None and not any(lane.can_go_on() for lane in list(self.lanes.values()))

    def take_turn(self, lane: Lane) -> None:
        with self.changed:
            if self.running is lane:
                self.running = None
                self.changed.notify_all()
            self.changed.wait_for(lambda: self.waiters and self.running is None and lane.can_go_on())
            self.running, lane.awaited = lane, None

    def send(self, worker: int, *message: Any) -> None:
        if worker == self.rank:
            self.deliver(*message)
        else:
            assert self.network is not None
            self.network.send(worker, message)

    def deliver(self, kind: str, *contents: Any) -> None:
        if kind == "meeting":
            self._join(*contents)
            return
        if kind == "beat":
            self.beats += 1
            return
        if kind == "is it quiet":
            self.send(0, "mail", *contents, self.is_quiet())
            return
        with self.changed:
            if kind == "commands":
                self._queue(*contents)
            elif kind == "failure":
                self.failures.append(*contents)
            else:
                tag, self.mail[tag] = contents
            self.changed.notify_all()

    def call_off_meetings(self) -> None:
        """For when no lane can go on, so that nobody else will come."""
        with self.changed:
            meetings, self.meetings = self.meetings, {}
        for members, present in meetings.values():
            failure = FailedResult(
                f"it waits for {members} contexts, but only {', '.join(address.name for address, _, _ in present)} ran "
                "it. Give every context a part of each batch, and read no result before all have had theirs."
            )
            for address, tag, _ in present:
                self.send(address.worker, "mail", tag, failure)

    def _queue(self, name: str, commands: list[Command], dropped: list[int]) -> None:
        if name not in self.lanes:
            assert self._device is not None
            self.lanes[name] = Lane(self, name, self._device)
        self.lanes[name].commands += commands
        commands.clear()
        for number in dropped:
            _slots.pop(number, None)

    def _join(self, name: str, members: int, member: tuple[LaneAddress, Hashable, np.ndarray]) -> None:
        with self.changed:
            present = self.meetings.setdefault(name, (members, []))[1]
            present.append(member)
            if len(present) < members:
                return
            del self.meetings[name]
        present.sort(key=lambda each: (len(each[0].name), each[0].name))
        for address, tag, _ in present:
            self.send(address.worker, "mail", tag, [array for _, _, array in present])
