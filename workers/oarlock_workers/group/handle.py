"""One worker, as its group sees it: polling it, and reaching its node once it no longer answers."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import ray

from oarlock_jobs.training.checkpoint_store import CheckpointPosition
from oarlock_jobs.training.reports import Failed, LogText, Outcome, Report
from oarlock_workers.actors import scratch
from oarlock_workers.actors.output_log import LogPiece
from oarlock_workers.actors.scratch import WorkerLocation
from oarlock_workers.actors.stacks import Stacks
from oarlock_workers.actors.worker import PollResult
from oarlock_workers.cluster.nodes import on_node

_LOG_TAIL_LENGTH = 12_000
_NODE_CALL_SECONDS = 8.0


class WorkerHandle:
    def __init__(
        self, rank: int, actor: Any, location: WorkerLocation, log_limit: int, report: Callable[[Report], None]
    ) -> None:
        self.rank = rank
        self.actor = actor
        self.location = location
        self.is_on_server_node = location.sees_inputs and location.node == ray.get_runtime_context().get_node_id()
        self.checkpoint: CheckpointPosition | None = None
        """The one that is ready to be fetched. It stays so until the next poll."""
        self.progress = 0
        self.log_tail = ""
        self._report = report
        self._log_limit = log_limit
        self._log_offset = self._reports_seen = 0
        self._polling: Any = None

    def __str__(self) -> str:
        return f"Worker {self.rank} on {self.location.host}"

    def outcome(self, call: Any) -> Outcome:
        """Of the call that ran its part of the job, which has returned."""
        try:
            return ray.get(call)
        except ray.exceptions.OutOfMemoryError:
            message = f"{self} was ended because its host ran out of memory."
            return Failed(message, self.rank, is_loss=True, is_out_of_memory=True)
        except ray.exceptions.RayError:
            return Failed(f"{self} died: it crashed, was killed, or lost its node.", self.rank, is_loss=True)

    def send_poll(self, final: bool = False) -> None:
        if self._polling is None:
            self._polling = self.actor.poll.remote(self._reports_seen, self._log_offset, self._log_limit, final)

    def read_poll(self) -> None:
        """Take the poll's answer if it has come. This never blocks, since user code can hold the interpreter."""
        with contextlib.suppress(ray.exceptions.RayError):
            if self._polling is not None and ray.wait([self._polling], timeout=0)[0]:
                self._take_answer(0)

    def drain(self, seconds: float) -> None:
        """Pass on its remaining reports and log. Raises a `RayError` if it is dead, or silent for `seconds`."""
        if self._polling is not None:
            self._take_answer(seconds)
        self.send_poll(final=True)
        poll = self._take_answer(seconds)
        # Only as far as the log goes now: one that is still printing would never be done.
        end = poll.output.size
        while poll.output.data and self._log_offset < end:
            self.send_poll(final=True)
            poll = self._take_answer(seconds)

    def examine(self) -> Stacks:
        """Its Python stacks, if its node still answers. The rest of its log is passed on."""
        # Its answer would repeat what is read here.
        self._polling = None
        arguments = (self._log_offset, self._log_limit)
        try:
            if self.is_on_server_node:
                post_mortem = scratch.examine(self.location, *arguments)
            else:
                post_mortem = ray.get(
                    on_node(self.location.node, scratch.examine, self.location, *arguments), timeout=_NODE_CALL_SECONDS
                )
        except ray.exceptions.RayError:
            return Stacks()
        self._pass_on_output(post_mortem.output)
        return post_mortem.stacks

    def clear_node(self, locations: list[WorkerLocation]) -> list[Any]:
        """End the workers at `locations`, which are on its node. Gives the call to wait for, if that is remote."""
        if not self.is_on_server_node:
            return [on_node(self.location.node, scratch.clean_up, locations)]
        scratch.clean_up(locations)
        return []

    def _take_answer(self, seconds: float) -> PollResult:
        polling, self._polling = self._polling, None
        poll: PollResult = ray.get(polling, timeout=seconds)
        self.progress = poll.progress
        for report in poll.reports:
            self._report(report)
            self._reports_seen += 1
        self._pass_on_output(poll.output)
        self.checkpoint = poll.checkpoint
        return poll

    def _pass_on_output(self, output: LogPiece | None) -> None:
        if output and output.data:
            self._log_offset = output.end
            text = output.data.decode(errors="replace")
            self.log_tail = (self.log_tail + text)[-_LOG_TAIL_LENGTH:]
            self._report(LogText(self.rank, text))


def first_on_each_node(workers: Sequence[WorkerHandle]) -> list[WorkerHandle]:
    return list({worker.location.node: worker for worker in reversed(workers)}.values())
