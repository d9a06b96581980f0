"""What a worker group does differently for a model job and for a script job."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from oarlock_jobs.spec.job_spec import JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.checkpoint_store import CheckpointPosition
from oarlock_jobs.training.reports import Failed, Finished, Outcome, Report, Started, Stopped
from oarlock_workers.cluster.processes import GRACE_SECONDS
from oarlock_workers.group.file_transfer import Wait, fetch_files, send_files
from oarlock_workers.group.handle import WorkerHandle, first_on_each_node
from oarlock_workers.group.script_outputs import ScriptOutputs
from oarlock_workers.group.supervisor import StopRequest
from oarlock_workers.scripts.script_order import ScriptOrder


class JobStorage(NamedTuple):
    """A job's files on the server."""

    inputs: Path
    checkpoint: Path | None
    outputs: Path
    script_outputs: ScriptOutputs
    receiving: Callable[[CheckpointPosition], AbstractContextManager[Path]]
    """An empty folder, which becomes the latest checkpoint if all goes well."""


class ModelJob:
    is_script = False

    def __init__(self, spec: JobSpec, limits: Limits, storage: JobStorage) -> None:
        self.needs_kvstore = spec.workers > 1 or spec.settings.kvstore == "nccl"
        self._spec = spec
        self._limits = limits
        self._storage = storage
        self._stored: CheckpointPosition | None = None

    def actor_options(self, rank: int | None) -> dict[str, str]:
        return {}

    @contextlib.contextmanager
    def running(
        self, workers: Sequence[WorkerHandle], inputs: Sequence[Path], kvstore: Any, wait: Wait
    ) -> Iterator[list[Any]]:
        """Start the job, and give the calls that last as long as it does, by rank."""
        latest = self._storage.checkpoint
        starts = send_files(latest, "start", workers, wait) if latest else [None] * len(workers)
        yield [
            worker.actor.run.remote(self._spec, folder, start, kvstore, self._limits)
            for worker, folder, start in zip(workers, inputs, starts)
        ]

    def store_checkpoint(self, first: WorkerHandle, wait: Wait) -> bool:
        """Whether rank 0 had a new one."""
        if (position := first.checkpoint) is None or position == self._stored:
            return False
        with self._storage.receiving(position) as folder:
            fetch_files(first, "checkpoint", folder, wait)
        self._stored = position
        return True

    def store_results(self, first: WorkerHandle, wait: Wait) -> None:
        self.store_checkpoint(first, wait)
        fetch_files(first, "outputs", self._storage.outputs, wait)

    def finish(self, outcome: Outcome) -> Outcome:
        return outcome


class ScriptJob:
    """Its files come from its nodes and not through its workers, so they outlast those."""

    is_script = True

    def __init__(
        self,
        order: ScriptOrder,
        limits: Limits,
        storage: JobStorage,
        report: Callable[[Report], None],
        stop: StopRequest,
    ) -> None:
        self.needs_kvstore = order.replicas > 1
        self.actor_options = order.actor_options
        self._order = order
        self._outputs = storage.script_outputs
        self._limits = limits
        self._stop = stop
        self._report = report

    @contextlib.contextmanager
    def running(
        self, workers: Sequence[WorkerHandle], inputs: Sequence[Path], kvstore: Any, wait: Wait
    ) -> Iterator[list[Any]]:
        order, stop, firsts = self._order, self._stop, first_on_each_node(workers)
        self._outputs.begin({worker.rank: worker.location for worker in firsts}, order.attempt)
        unpacking = [worker.actor.make_working_folder.remote(inputs[worker.rank]) for worker in firsts]
        wait(unpacking, "The code was not unpacked")
        self._outputs.restore(lambda: stop.is_asked)
        entering = [worker.actor.enter_working_folder.remote() for worker in workers]
        guarding = [worker.actor.stop_at_nan.remote() for worker in workers if order.stop_at_nan]
        wait(entering + guarding, "The workers did not start")
        again = f", for attempt {order.attempt}" * (order.attempt > 1)
        self._report(Started(f"{order.workers} {order.device.upper()} worker{'s' * (order.workers > 1)}{again}"))
        with self._outputs.storing_finished_files():
            try:
                yield [
                    worker.actor.run_script.remote(dataclasses.replace(order, replica=worker.rank))
                    for worker in workers[: order.replicas]
                ]
            finally:
                is_giving_way = stop.is_asked and stop.may_be_refused
                self._outputs.end_processes(self._limits.grace_seconds if is_giving_way else GRACE_SECONDS)

    def store_checkpoint(self, first: WorkerHandle, wait: Wait) -> bool:
        return False

    def store_results(self, first: WorkerHandle, wait: Wait) -> None:
        pass

    def finish(self, outcome: Outcome) -> Outcome:
        """Once the workers have gone: store the remaining files, and add to `outcome` what could not be stored."""
        if not (problem := self._outputs.finish(isinstance(outcome, Finished))):
            return outcome
        if isinstance(outcome, Failed):
            return dataclasses.replace(outcome, message=f"{outcome.message} {problem}")
        return Stopped(problem) if isinstance(outcome, Stopped) else Failed(f"The script ended well. {problem}")
