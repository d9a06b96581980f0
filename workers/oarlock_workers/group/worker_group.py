"""The actors of one attempt at a job: placing them, doing what the supervisor says, and clearing up."""

import collections
import contextlib
import dataclasses
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from oarlock_jobs.spec.environment import JobEnvironment
from oarlock_jobs.spec.job_spec import JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.script_spec import ScriptSpec
from oarlock_jobs.training.reports import Failed, LogText, Outcome, Report, Stopped, Waiting
from oarlock_workers.actors.worker import WorkerActor
from oarlock_workers.cluster.processes import DYING_SECONDS
from oarlock_workers.cluster.ray_cluster import RayCluster
from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor
from oarlock_workers.group.file_transfer import send_files
from oarlock_workers.group.handle import WorkerHandle, first_on_each_node
from oarlock_workers.group.job_kinds import JobStorage, ModelJob, ScriptJob
from oarlock_workers.group.supervisor import End, Pause, ReleasePeers, Stall, StopRequest, Supervisor
from oarlock_workers.scripts.script_order import ScriptOrder

_TICK = 0.25
_SALVAGE_SECONDS = 20.0
"""For all that is fetched from a job that has failed, or has been told to stop."""
_LAST_POLL_SECONDS = 3.0


class _EndedError(Exception):
    """A wait has passed its deadline, or was called off."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class WorkerGroup:
    def __init__(
        self,
        cluster: RayCluster,
        spec: JobSpec | ScriptSpec,
        environment: JobEnvironment,
        limits: Limits,
        storage: JobStorage,
        report: Callable[[Report], None],
        stop: StopRequest,
    ) -> None:
        self._cluster = cluster
        self._size = spec.workers
        self._environment = environment
        self._limits = limits
        self._is_restartable_script = isinstance(spec, ScriptSpec) and spec.is_restartable
        self._inputs = storage.inputs
        self._report = report
        self._stop = stop
        self._actors: list[Any] = []
        self._workers: list[WorkerHandle] = []
        self._kvstore: Any = None
        self._has_released_peers = False
        self._attempt = secrets.token_hex(6)
        if isinstance(spec, ScriptSpec):
            address = ray.get_runtime_context().gcs_address if spec.workers > 1 else None
            where: dict[str, Any] = {"device": cluster.device, "ray_address": address, "prefix": self._attempt}
            order = ScriptOrder(**vars(spec), **where, deadline=limits.step_seconds)
            self._job: ModelJob | ScriptJob = ScriptJob(order, limits, storage, report, stop)
        else:
            self._job = ModelJob(spec, limits, storage)

    def run(self, capacity: int) -> Outcome:
        """`capacity` is the size of the cluster for which the job was started. Its workers are free on return."""
        placement = placement_group([self._cluster.worker_resources] * self._size, strategy="PACK")
        try:
            # Ray takes seconds to notice a dead node, and would wait for ever to place workers on it.
            _wait_for(
                [placement.ready()],
                self._limits.start_seconds,
                "The cluster did not make room for the workers",
                lambda: self._stop.is_asked or self._cluster.capacity() < capacity,
            )
            self._start_actors(placement)
            inputs = send_files(self._inputs, "inputs", self._workers, self._wait_to_start)
            self._set_environment(inputs)
            with self._job.running(self._workers, inputs, self._kvstore, self._wait_to_start) as calls:
                end = self._supervise(calls)
            outcome = self._collect(end.outcome) if end.is_orderly else self._salvage(end.outcome)
        except _EndedError as error:
            outcome = error.outcome
        except (ray.exceptions.RayError, ConnectionError) as error:
            last_line = " ".join(str(error).strip().splitlines()[-1:])[:500]
            outcome = Failed(f"A worker was lost or could not start: {last_line}", traceback=str(error), is_loss=True)
        finally:
            self._kill_actors()
            remove_placement_group(placement)
        return self._job.finish(outcome)

    def _start_actors(self, placement: Any) -> None:
        cluster, limits, job = self._cluster, self._limits, self._job
        bundles = _bundles_by_rank(placement_group_table(placement)["bundles_to_node_id"])
        for rank, bundle in enumerate(bundles):
            options = {f"num_{cluster.device}s": cluster.share} | job.actor_options(rank)
            actor = WorkerActor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(placement, bundle), **options
            )
            self._actors.append(actor.remote(rank, cluster.device, cluster.threads))
        setting_up = [actor.set_up.remote(self._attempt, self._inputs) for actor in self._actors]
        if job.needs_kvstore:
            beside_first = PlacementGroupSchedulingStrategy(placement, bundles[0])
            kvstore = KVStoreActor.options(scheduling_strategy=beside_first, **job.actor_options(None))
            self._kvstore = kvstore.remote(self._size, limits.step_seconds)
            self._actors.append(self._kvstore)
        self._workers = [
            WorkerHandle(rank, self._actors[rank], location, limits.log_bytes // self._size, self._report)
            for rank, location in enumerate(self._wait_to_start(setting_up, "The workers did not start"))
        ]

    def _set_environment(self, inputs: list[Path]) -> None:
        variables, requirements = self._environment.variables, self._environment.requirements
        if variables:
            setting = [worker.actor.set_variables.remote(variables) for worker in self._workers]
            self._wait_to_start(setting, "The workers did not start")
        if not requirements.strip():
            return
        self._report(Waiting("Installing its requirements."))
        firsts, seconds = first_on_each_node(self._workers), self._limits.install_seconds
        # The others find them installed.
        for workers in (firsts, [worker for worker in self._workers if worker not in firsts]):
            calls = [worker.actor.install.remote(requirements, inputs[worker.rank], seconds) for worker in workers]
            # It may wait first for another job's install of the same.
            results = _wait_for(calls, 2 * seconds, "The requirements were not installed", lambda: self._stop.is_asked)
            for worker in workers:
                worker.drain(_SALVAGE_SECONDS)
            if failure := next(filter(None, results), None):
                raise _EndedError(failure)

    def _kill_actors(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        clearing: list[Any] = []
        for node, worker in {worker.location.node: worker for worker in self._workers}.items():
            clearing += worker.clear_node([each.location for each in self._workers if each.location.node == node])
        # The next job would find a card's memory still taken.
        if clearing and self._cluster.device == "gpu":
            ray.wait(clearing, num_returns=len(clearing), timeout=DYING_SECONDS)

    def _supervise(self, calls: list[Any]) -> End:
        running = dict(zip(calls, self._workers))
        supervisor = Supervisor(
            names=[str(worker) for worker in running.values()],
            is_script=self._job.is_script,
            started_at=time.monotonic(),
            step_seconds=self._limits.step_seconds,
            stop=self._stop,
        )
        while True:
            returned = {call: running.pop(call) for call in ray.wait(list(running), timeout=_TICK)[0]}
            ended = {worker.rank: worker.outcome(call) for call, worker in returned.items()}
            try:
                # A worker that has just died must not be asked for its checkpoint.
                has_checkpointed = not ended and self._poll()
            except _EndedError as error:
                return End(error.outcome)
            progress = [worker.progress for worker in self._workers]
            for action in supervisor.step(time.monotonic(), ended, progress, has_checkpointed):
                match action:
                    case Pause(may_refuse):
                        self._workers[0].actor.pause.remote(may_refuse)
                    case ReleasePeers(rank):
                        self._has_released_peers = True
                        self._kvstore.abort.remote(f"Replica {rank} ended while this one waited for it.")
                    case Stall(message):
                        return End(self._blame_stall(message))
                    case End():
                        return action

    def _poll(self) -> bool:
        """Whether a new checkpoint was stored. That comes before the next poll, which may replace it on the worker."""
        for worker in self._workers:
            worker.read_poll()
        has_checkpointed = self._job.store_checkpoint(self._workers[0], self._wait_for_files)
        for worker in self._workers:
            worker.send_poll()
        return has_checkpointed

    def _blame_stall(self, message: str) -> Failed:
        """The kvstore has named nobody: there is none, it is stuck itself, or no worker has reached it."""
        kvstore = self._kvstore
        if kvstore is not None and not ray.wait([kvstore.abort.remote(message)], timeout=_LAST_POLL_SECONDS)[0]:
            return Failed(f"{message} The kvstore does not answer.", is_loss=True)
        return Failed(f"{message} {self._workers[0]} is stalled.", 0, is_loss=True)

    def _collect(self, outcome: Outcome) -> Outcome:
        """Every worker has returned, so nothing that it has made may be missed."""
        for worker in self._workers:
            # Only a model job's rank 0 has files, and no result may be lost for the end of another log.
            is_needed = not (worker.rank or self._job.is_script)
            with contextlib.nullcontext() if is_needed else contextlib.suppress(ray.exceptions.RayError):
                worker.drain(_LAST_POLL_SECONDS if time.monotonic() > self._stop.deadline else _SALVAGE_SECONDS)
        self._job.store_results(self._workers[0], self._wait_for_files)
        return outcome

    def _salvage(self, outcome: Outcome) -> Outcome:
        """A job that stops early often has a checkpoint, a log or files that must not be lost with it."""
        if isinstance(outcome, Failed):
            outcome = self._explained(outcome)
        began, silent = time.monotonic(), []
        for worker in self._workers:
            try:
                worker.drain(max(began + _LAST_POLL_SECONDS - time.monotonic(), _TICK))
            except ray.exceptions.RayError:
                silent.append(worker)
        if self._is_restartable_script and isinstance(outcome, Failed) and not outcome.is_loss:
            outcome = self._blamed_on_loss(outcome, silent)

        def wait(calls: list[Any], if_late: str) -> list[Any]:
            return _wait_for(calls, began + _SALVAGE_SECONDS - time.monotonic(), if_late, lambda: False)

        if self._workers[0] not in silent:
            with contextlib.suppress(ray.exceptions.RayError, _EndedError, OSError):
                self._job.store_results(self._workers[0], wait)
        return outcome

    def _blamed_on_loss(self, failure: Failed, silent: list[WorkerHandle]) -> Failed:
        """A script that loses another of its workers, or its kvstore, exits as it would for a mistake of its own."""
        if silent:
            return dataclasses.replace(failure, is_loss=not silent[0].examine().has_crashed)
        # Its sums go through further kvstore actors, of which only the script knows.
        if ExchangeAbortedError.__name__ in failure.message and not self._has_released_peers:
            return dataclasses.replace(failure, is_loss=True)
        try:
            if self._kvstore is not None:
                ray.get(self._kvstore.abort.remote(failure.message), timeout=_LAST_POLL_SECONDS)
        except ray.exceptions.RayError:
            return dataclasses.replace(failure, is_loss=True)
        return failure

    def _explained(self, failure: Failed) -> Failed:
        """Release the workers that wait for the others, and find out where the one at fault was."""
        if self._kvstore is not None:
            self._kvstore.abort.remote(failure.message, failure.worker)
        if failure.traceback or failure.worker is None:
            return failure
        worker, stacks, has_crashed = self._workers[failure.worker], "", False
        if failure.is_loss:
            stacks, has_crashed = worker.examine()
            # A script that was killed leaves a sound worker, whose stacks say nothing.
            stacks *= not failure.is_out_of_memory
        else:
            with contextlib.suppress(ray.exceptions.RayError):
                worker.drain(_LAST_POLL_SECONDS)
        # A local cluster's logs go when it is closed, so the failure takes the end of this one along.
        log = f"{worker}'s log ends:\n{worker.log_tail}\n" if worker.log_tail else ""
        if stacks:
            stacks = f"{worker} was here:\n{stacks}"
            self._report(LogText(worker.rank, stacks))
        # A crash comes from the code that it ran, and would come again.
        return dataclasses.replace(failure, traceback=log + stacks, is_loss=failure.is_loss and not has_crashed)

    def _wait_to_start(self, calls: list[Any], if_late: str) -> list[Any]:
        return _wait_for(calls, self._limits.start_seconds, if_late, lambda: self._stop.is_asked)

    def _wait_for_files(self, calls: list[Any], if_late: str) -> list[Any]:
        seconds, stop = self._limits.step_seconds, self._stop
        try:
            return _wait_for(calls, seconds, if_late, lambda: time.monotonic() > stop.deadline + _SALVAGE_SECONDS, 0)
        except ray.exceptions.RayError:
            raise _EndedError(Failed(f"{self._workers[0]} was lost while it sent files.", 0, is_loss=True)) from None


def _bundles_by_rank(nodes: Mapping[int, str]) -> list[int]:
    """A node's workers get ranks in a row, the fullest node's first. Each host sums its own workers' gradients first,
    so the order of the whole sum then follows from the nodes' sizes, and not from how Ray dealt out the bundles.
    """
    by_node = collections.defaultdict(list)
    for bundle, node in sorted(nodes.items()):
        by_node[node].append(bundle)
    return [bundle for bundles in sorted(by_node.values(), key=len, reverse=True) for bundle in bundles]


def _wait_for(
    calls: list[Any], seconds: float, if_late: str, is_called_off: Callable[[], bool], blamed: int | None = None
) -> list[Any]:
    give_up, pending = time.monotonic() + seconds, calls
    while pending:
        # One at a time, so that a dead actor is noticed while another is slow.
        ready, pending = ray.wait(pending, timeout=_TICK)
        ray.get(ready)
        if is_called_off():
            raise _EndedError(Stopped())
        if pending and time.monotonic() > give_up:
            raise _EndedError(Failed(f"{if_late} within {seconds:g} s.", blamed, is_loss=True))
    return ray.get(calls)
