"""One worker, as its crew sees it."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import ray

from oarlock_jobs.training.checkpoint_store import Position
from oarlock_jobs.training.reports import Output, Report
from oarlock_workers.actors import scratch
from oarlock_workers.actors.output_log import LogPiece
from oarlock_workers.actors.scratch import Whereabouts
from oarlock_workers.actors.worker import Poll
from oarlock_workers.cluster.nodes import on_node

_LAST_WORDS = 12_000
_VISIT_SECONDS = 8.0


class Member:
    def __init__(
        self, rank: int, actor: Any, place: Whereabouts, log_limit: int, report: Callable[[Report], None]
    ) -> None:
        self.rank = rank
        self.actor = actor
        self.place = place
        self.is_beside_server = place.sees_inputs and place.node == ray.get_runtime_context().get_node_id()
        self.checkpoint: Position | None = None
        """What it has put out to be fetched. That stays there until it is next polled."""
        self.last_words = ""
        self._report = report
        self._log_limit = log_limit
        self._log_offset = self._reports_seen = self._progress = 0
        self._polling: Any = None
        self.last_moved = time.monotonic()

    def __str__(self) -> str:
        return f"Worker {self.rank} on {self.place.host}"

    def ask(self, final: bool = False) -> None:
        if self._polling is None:
            self._polling = self.actor.poll.remote(self._reports_seen, self._log_offset, self._log_limit, final)

    def listen(self) -> None:
        """This never blocks: user code can hold a worker's interpreter for a long time."""
        with contextlib.suppress(ray.exceptions.RayError):
            if self._polling is not None and ray.wait([self._polling], timeout=0)[0]:
                self._take_answer(0)

    def drain(self, seconds: float) -> None:
        """Pass on all that it has yet to say. Raises a `RayError` if it is dead, or silent for `seconds`."""
        if self._polling is not None:
            self._take_answer(seconds)
        self.ask(final=True)
        poll = self._take_answer(seconds)
        # Only as far as the log goes now: one that is still printing would never be done.
        end = poll.output.size
        while poll.output.data and self._log_offset < end:
            self.ask(final=True)
            poll = self._take_answer(seconds)

    def examine(self) -> str:
        """Its Python stacks, if its node still answers. The rest of its log is passed on."""
        # Its answer would repeat what is read here.
        self._polling = None
        arguments = (self._log_offset, self._log_limit)
        try:
            if self.is_beside_server:
                remains = scratch.examine(self.place, *arguments)
            else:
                remains = ray.get(
                    on_node(self.place.node, scratch.examine, self.place, *arguments), timeout=_VISIT_SECONDS
                )
        except ray.exceptions.RayError:
            return ""
        self._pass_on_output(remains.output)
        return remains.stacks

    def clear_node(self, places: list[Whereabouts]) -> list[Any]:
        """`places` are those of its node's workers. Gives what to wait for, if it is not done on return."""
        if not self.is_beside_server:
            return [on_node(self.place.node, scratch.clear_away, places)]
        scratch.clear_away(places)
        return []

    def _take_answer(self, seconds: float) -> Poll:
        polling, self._polling = self._polling, None
        poll: Poll = ray.get(polling, timeout=seconds)
        if poll.progress > self._progress:
            self._progress, self.last_moved = poll.progress, time.monotonic()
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
            self.last_words = (self.last_words + text)[-_LAST_WORDS:]
            self._report(Output(self.rank, text))
