"""A script's workers, as its own process sees them: their queued devices, and waiting for those."""

import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

from oarlock_engine.ir.devices import Device
from oarlock_engine.remote.device import Handle, QueuedDevice, next_number, scripts_line
from oarlock_engine.remote.interpreter import Command, FailedResult, Interpreter, LaneAddress, running_lane
from oarlock_engine.remote.sums import Bucket
from oarlock_engine.remote.turns import Turns
from oarlock_engine.support.errors import EngineError

_TICK = 0.25
_LONGEST_UNSENT = 0.002
_AFTER_A_FAILURE = 2.0
"""How long a device in this process may run on, once another has failed. It may be waiting for that one."""
_BEFORE_A_ROLL_CALL = 5.0
"""A meeting that is still incomplete after so long may never be complete."""

_is_bucketing = contextvars.ContextVar("is_bucketing", default=False)


class Code(Protocol):
    """The script's custom operators on other workers, and the variables that they read."""

    def packed(self, value: Any, worker: int) -> Callable[[], Any]:
        """A picklable function that gives a copy of it on that worker."""

    def note_changes(self) -> bool:
        """Whether the script has changed any of those variables since the last time."""

    def unsent(self, worker: int) -> Callable[[Device], None] | None:
        """A picklable function that makes the noted changes on that worker."""

    def settle(self) -> None:
        """Forget what has changed since `note_changes`: what operators change is each worker's own."""


class Team:
    """The script runs in worker 0."""

    def __init__(self, size: int, interpreter: Interpreter, code: Code | None = None, deadline: float = 600.0) -> None:
        self.size = size
        self.interpreter = interpreter
        self.devices: dict[str, QueuedDevice] = {}
        self.bucket: Bucket | None = None
        self.has_unsent = threading.Event()
        self.is_forked = False
        """In a child, what was in this process can still be read and changed, at once."""
        self._code = code
        self._deadline = deadline
        self._loss: str | None = None
        self._turns = Turns()
        self._lock = threading.RLock()
        if size > 1:
            threading.Thread(target=self._send_what_is_left, name="commands", daemon=True).start()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def device(self, name: str, worker: int, base: Device) -> QueuedDevice:
        with self._lock:
            if name not in self.devices:
                device = QueuedDevice(self, LaneAddress(worker, name), base)
                if device.lane is not None:
                    self.interpreter.lanes[name] = device.lane
                self.devices[name] = device
            return self.devices[name]

    def packed(self, value: Any, worker: int) -> Callable[[], Any]:
        assert self._code is not None
        return self._code.packed(value, worker)

    @contextlib.contextmanager
    def running_user_code(self, device: QueuedDevice, is_one_of_several: bool = False) -> Iterator[None]:
        """Around queueing a call that runs custom operators. They see the script's variables as they are now.

        The caller of `is_one_of_several` will `catch_up` before the script goes on.
        """
        if self._code is None or running_lane.get() or self.is_forked:
            yield
            if self._code is None:
                self.catch_up()
        elif device.lane is not None:
            has_changed = self._code.note_changes()
            yield
            if is_one_of_several:
                self._turns.count()
            elif not self._turns.may_put_off(has_changed):
                self.catch_up()
        else:
            has_changed = self._code.note_changes()
            if update := self._code.unsent(device.address.worker):
                device.run(update)
            yield
            device.flush()
            if not is_one_of_several and self._turns.is_over(device.address, has_changed):
                self.catch_up()

    def sum(self, parts: Sequence[Handle]) -> list[Handle]:
        """See `Bucket.add`. It is queued when any other work is, unless that is done under `bucketing`."""
        if self._turns.is_open:
            self.catch_up()
        with self._lock:
            if self.bucket is not None and not self.bucket.can_take(parts):
                self._queue_bucket()
            if self.bucket is None:
                self.bucket = Bucket(scripts_line())
            return self.bucket.add(parts)

    @contextlib.contextmanager
    def bucketing(self) -> Iterator[None]:
        """For work that uses sums, and that later sums may overtake."""
        token = _is_bucketing.set(True)
        try:
            yield
        finally:
            _is_bucketing.reset(token)

    def put_off(self, device: QueuedDevice, command: Command) -> bool:
        """Whether it will follow the open bucket. If not, that has been queued."""
        with self._lock:
            if self.bucket is not None and _is_bucketing.get():
                self.bucket.later.append((device, command))
                return True
        # The other workers would wait for this one's part, perhaps past their deadline.
        self.catch_up()
        return False

    def catch_up(self) -> None:
        """Send what is queued, and do this process's own part of it."""
        if not (running_lane.get() or self.is_forked):
            self.wait(None, 0)

    def finish(self) -> None:
        """Wait for every device."""
        for answer in [device.ask(_synchronize) for device in list(self.devices.values())]:
            answer()

    def wait(self, tag: Hashable, worker: int) -> Any:
        """The mail that `worker` sends under `tag`. A failure on any device is raised here, once."""
        self._queue_bucket()
        self._flush()
        if lane := running_lane.get():
            answer = lane.receive(tag)
        else:
            with self._operators_changes_forgotten():
                answer = self._let_lanes_run(tag, worker)
        if type(answer) is FailedResult:
            raise EngineError(answer.message)
        return answer

    def lose(self, message: str) -> None:
        """From any thread, when a worker has died or frozen."""
        with self.interpreter.changed:
            if self._loss is not None:
                return
            self._loss = message
            self.interpreter.changed.notify_all()
        if self.interpreter.network is not None:
            self.interpreter.network.abort(message)

    def require_workers(self) -> None:
        if self._loss is not None:
            raise EngineError(self._loss)

    def _queue_bucket(self) -> None:
        with self._lock:
            bucket, self.bucket = self.bucket, None
            if bucket is not None:
                bucket.queue()

    def _flush(self) -> None:
        for device in list(self.devices.values()):
            device.flush()

    @contextlib.contextmanager
    def _operators_changes_forgotten(self) -> Iterator[None]:
        if self._code is None or not self._turns.end():
            yield
            return
        self._code.note_changes()
        try:
            yield
        finally:
            self._code.settle()
            self._turns.note_generators()

    def _let_lanes_run(self, tag: Hashable, worker: int) -> Any:
        interpreter, idle, since_failure, beats = self.interpreter, 0.0, 0.0, self.interpreter.beats

        def is_over() -> bool:
            if self._loss is not None:
                return True
            if not interpreter.is_quiet():
                return False
            if tag is not None:
                return tag in interpreter.mail or bool(interpreter.failures)
            is_done = not any(lane.awaited for lane in interpreter.lanes.values())
            return is_done or bool(interpreter.meetings or interpreter.failures)

        with interpreter.changed:
            interpreter.waiters += 1
            if not is_over():
                interpreter.changed.notify_all()
        try:
            # Ticks are counted, since the time that passes while the script is stopped is no worker's fault.
            while since_failure < _AFTER_A_FAILURE:
                with interpreter.changed:
                    if interpreter.changed.wait_for(is_over, _TICK):
                        break
                idle = 0 if interpreter.running or interpreter.beats != beats else idle + _TICK
                beats = interpreter.beats
                since_failure += _TICK * bool(interpreter.failures)
                if idle and idle % _BEFORE_A_ROLL_CALL == 0 and interpreter.meetings and self._all_are_quiet():
                    interpreter.call_off_meetings()
                elif idle > self._deadline:
                    who = f"Worker {worker}" if worker else "A worker"
                    self.lose(f"{who} finished nothing within the deadline of {self._deadline:g} s.")
        finally:
            with interpreter.changed:
                interpreter.waiters -= 1
                failures, interpreter.failures = interpreter.failures, []
                answer = interpreter.mail.pop(tag, None)
        self.require_workers()
        return failures[0] if failures else answer

    def _all_are_quiet(self) -> bool:
        interpreter, tags = self.interpreter, [next_number() for _ in range(self.size)]
        for worker, tag in enumerate(tags):
            interpreter.send(worker, "is it quiet", tag)
        with interpreter.changed:
            interpreter.changed.wait_for(lambda: all(tag in interpreter.mail for tag in tags), 4 * _TICK)
            return all([interpreter.mail.pop(tag, False) for tag in tags])  # noqa: C419

    def _send_what_is_left(self) -> None:
        """A script that goes off to other things leaves batches that are not full."""
        while self.has_unsent.wait():
            time.sleep(_LONGEST_UNSENT)
            self.has_unsent.clear()
            with contextlib.suppress(EngineError):
                self._flush()

    def _before_fork(self) -> None:
        try:
            self.catch_up()
        except EngineError as error:
            self.interpreter.deliver("failure", FailedResult(str(error)))

    def _after_fork(self) -> None:
        self.is_forked, self.bucket = True, None
        self._loss = "An array on another worker cannot be used in a forked process. Keep a dataset's arrays on cpu()."


def _synchronize(device: Device) -> None:
    device.synchronize()
