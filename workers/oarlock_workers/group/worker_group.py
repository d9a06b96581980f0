"""One attempt at a job: placing its actors, giving them its files, watching them, and clearing up."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from oarlock_jobs.spec.job_spec import JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.script_spec import ScriptSpec
from oarlock_jobs.training.checkpoint_store import Position
from oarlock_jobs.training.reports import Failure, Finished, Outcome, Output, Report, Started, Stopped
from oarlock_workers.actors.worker import WorkerActor
from oarlock_workers.cluster.processes import DYING_SECONDS
from oarlock_workers.cluster.ray_cluster import Cluster
from oarlock_workers.exchange.kvstore import KVStoreActor
from oarlock_workers.group import file_transfer
from oarlock_workers.group.handle import Member
from oarlock_workers.group.script_outputs import ScriptOutputs
from oarlock_workers.group.waiting import TICK, FailedError, Halt, StoppedError, wait_for
from oarlock_workers.scripts.script_order import NAMESPACE, ScriptOrder

_SALVAGE_SECONDS = 20.0
"""For all that is fetched from a job that has failed, or has been told to stop."""
_LAST_POLL_SECONDS = 3.0
_KVSTORE_HEAD_START = 5.0
"""The kvstore can name the worker that is late, so its deadline passes first."""
_CRASH = "Fatal Python error"


class Depot(Protocol):
    """A job's files on the server."""

    inputs: Path
    outputs: Path
    script_outputs: ScriptOutputs

    def checkpoint(self) -> Path | None:
        """The folder of the latest."""

    def receiving(self, position: Position) -> AbstractContextManager[Path]:
        """An empty folder, which becomes the latest checkpoint if all goes well."""


class Crew:
    def __init__(
        self,
        cluster: Cluster,
        spec: JobSpec | ScriptSpec,
        limits: Limits,
        depot: Depot,
        report: Callable[[Report], None],
        halt: Halt,
    ) -> None:
        self._cluster = cluster
        self._spec = spec
        self._limits = limits
        self._depot = depot
        self._report = report
        self._halt = halt
        self._actors: list[Any] = []
        self._members: list[Member] = []
        self._kvstore: Any = None
        self._attempt = secrets.token_hex(6)
        self._stored: Position | None = None
        self._order: ScriptOrder | None = None
        if isinstance(spec, ScriptSpec):
            address = ray.get_runtime_context().gcs_address if spec.workers > 1 else None
            where = {"device": cluster.device, "deadline": limits.step_seconds, "ray_address": address}
            self._order = ScriptOrder(**vars(spec), **where, prefix=self._attempt)  # type: ignore[arg-type]

    def run(self, capacity: int) -> Outcome:
        """`capacity` is the size of the cluster for which the job was started. Its workers are free on return."""
        outcome = self._run(capacity)
        if not (complaint := self._depot.script_outputs.finish(isinstance(outcome, Finished))):
            return outcome
        if isinstance(outcome, Failure):
            return dataclasses.replace(outcome, message=f"{outcome.message} {complaint}")
        return Stopped(complaint) if isinstance(outcome, Stopped) else Failure(f"The script ended well. {complaint}")

    def _run(self, capacity: int) -> Outcome:
        group = placement_group([self._cluster.worker_resources] * self._spec.workers, strategy="PACK")
        try:
            # Ray takes seconds to notice a dead node, and would wait for ever to place workers on it.
            wait_for(
                [group.ready()],
                self._limits.start_seconds,
                "The cluster did not make room for the workers",
                lambda: self._halt.is_asked or self._cluster.capacity() < capacity,
            )
            self._hire(group)
            return self._see_through(self._start_scripts(self._order) if self._order else self._start_training())
        except StoppedError:
            return Stopped()
        except FailedError as error:
            return error.failure
        except ray.exceptions.RayError as error:
            message = f"A worker was lost or could not start: {_last_line(error)}"
            return Failure(message, traceback=str(error), is_loss=True)
        finally:
            self._dismiss()
            remove_placement_group(group)

    def _dismiss(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        clearing: list[Any] = []
        for node, member in {member.place.node: member for member in self._members}.items():
            clearing += member.clear_node([each.place for each in self._members if each.place.node == node])
        # The next job would find a card's memory still taken.
        if clearing and self._cluster.device == "gpu":
            ray.wait(clearing, num_returns=len(clearing), timeout=DYING_SECONDS)

    def _hire(self, group: Any) -> None:
        cluster, spec, order = self._cluster, self._spec, self._order
        resources = {f"num_{cluster.device}s": cluster.share}
        for rank in range(spec.workers):
            named = {"name": order.worker_name(rank), "namespace": NAMESPACE} if order else {}
            actor = WorkerActor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank), **resources, **named
            )
            self._actors.append(actor.remote(rank, cluster.device, cluster.threads))
        settling = [actor.settle.remote(self._attempt, self._depot.inputs) for actor in self._actors]
        if spec.replicas > 1 if isinstance(spec, ScriptSpec) else spec.workers > 1 or spec.settings.kvstore == "nccl":
            named = {"name": order.peers_name, "namespace": NAMESPACE} if order else {}
            kvstore = KVStoreActor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, 0), **named)
            self._kvstore = kvstore.remote(spec.workers, self._limits.step_seconds)
            self._actors.append(self._kvstore)
        self._members = [
            Member(rank, self._actors[rank], place, self._limits.log_bytes // spec.workers, self._report)
            for rank, place in enumerate(self._wait_to_start(settling, "The workers did not start"))
        ]

    def _start_training(self) -> dict[Any, Member]:
        """The calls that last as long as the job does, and their workers."""
        members, latest = self._members, self._depot.checkpoint()
        inputs = file_transfer.deliver(self._depot.inputs, "inputs", members, self._wait_to_start)
        starts = (
            file_transfer.deliver(latest, "start", members, self._wait_to_start) if latest else [None] * len(members)
        )
        return {
            member.actor.run.remote(self._spec, folder, start, self._kvstore, self._limits): member
            for member, folder, start in zip(members, inputs, starts)
        }

    def _start_scripts(self, order: ScriptOrder) -> dict[Any, Member]:
        members = self._members
        inputs = file_transfer.deliver(self._depot.inputs, "inputs", members, self._wait_to_start)
        firsts = {member.place.node: member for member in reversed(members)}.values()
        self._depot.script_outputs.begin({member.rank: member.place for member in firsts})
        unpacking = [member.actor.make_working_folder.remote(inputs[member.rank]) for member in firsts]
        self._wait_to_start(unpacking, "The code was not unpacked")
        entering = [member.actor.enter_working_folder.remote() for member in members]
        guarding = [member.actor.stop_at_nan.remote() for member in members if order.stop_at_nan]
        self._wait_to_start(entering + guarding, "The workers did not start")
        self._report(Started(f"{order.workers} {order.device.upper()} worker{'s' * (order.workers > 1)}"))
        return {
            member.actor.run_script.remote(dataclasses.replace(order, replica=member.rank)): member
            for member in members[: order.replicas]
        }

    def _see_through(self, running: dict[Any, Member]) -> Outcome:
        try:
            with self._looking_after_script() if self._order else contextlib.nullcontext():
                outcome = self._supervise(running)
        except StoppedError:
            outcome = Stopped()
        except FailedError as error:
            outcome = self._explained(error.failure)
        else:
            # Every worker has come to rest, so nothing that it has made may be missed.
            for member in self._members:
                # Only a model job's worker 0 has files, and no result may be lost for the end of another log.
                is_needed = not (member.rank or self._order)
                with contextlib.nullcontext() if is_needed else contextlib.suppress(ray.exceptions.RayError):
                    member.drain(_LAST_POLL_SECONDS if self._halt.seconds_overdue > 0 else _SALVAGE_SECONDS)
            self._store_files(self._wait_for_files)
            return outcome
        self._salvage()
        return outcome

    @contextlib.contextmanager
    def _looking_after_script(self) -> Iterator[None]:
        outputs = self._depot.script_outputs
        with outputs.storing_finished_files():
            try:
                yield
            finally:
                outputs.end_processes()

    def _supervise(self, running: dict[Any, Member]) -> Outcome:
        deadline = self._limits.step_seconds
        last_progress, outcome, told = time.monotonic(), Finished(), set[bool]()
        while running:
            if self._halt.seconds_overdue > 0 or (self._halt.is_asked and self._order):
                raise StoppedError
            if self._halt.is_asked and (may_refuse := self._halt.may_be_refused) not in told:
                told.add(may_refuse)
                self._members[0].actor.pause.remote(may_refuse)
            for ended in ray.wait(list(running), timeout=TICK)[0]:
                outcome = self._outcome(ended, running.pop(ended))
            for member in self._members:
                member.listen()
            if self._store_checkpoint(self._wait_for_files):
                last_progress = time.monotonic()
            for member in self._members:
                member.ask()
            overdue = time.monotonic() - deadline - _KVSTORE_HEAD_START
            late = [member for member in self._members if max(member.last_moved, last_progress) < overdue]
            # A script keeps its own pace, and need only be alive. It notices by itself if a follower is not.
            if self._order and (frozen := next((member for member in late if member in running.values()), None)):
                message = f"{frozen} or its script has been frozen for over the deadline of {deadline:g} s."
                raise FailedError(Failure(message, frozen.rank, is_loss=True))
            if not self._order and len(late) == len(self._members):
                raise FailedError(self._stall(deadline))
        return outcome

    def _outcome(self, ended: Any, member: Member) -> Any:
        try:
            outcome = ray.get(ended)
        except ray.exceptions.OutOfMemoryError:
            outcome = Failure(f"{member} was ended because its host ran out of memory.", member.rank, is_loss=True)
        except ray.exceptions.RayError:
            outcome = Failure(f"{member} died: it crashed, was killed, or lost its node.", member.rank, is_loss=True)
        if isinstance(outcome, Failure):
            raise FailedError(outcome)
        if self._order and self._kvstore is not None:
            self._kvstore.abort.remote(f"Replica {member.rank} ended while this one waited for it.")
        return outcome

    def _stall(self, deadline: float) -> Failure:
        """The kvstore has named nobody: there is none, it is stuck itself, or no worker has reached it."""
        message = f"No step was finished within the deadline of {deadline:g} s."
        if (
            self._kvstore is not None
            and not ray.wait([self._kvstore.abort.remote(message)], timeout=_LAST_POLL_SECONDS)[0]
        ):
            return Failure(f"{message} The kvstore does not answer.", is_loss=True)
        return Failure(f"{message} {self._members[0]} is stalled.", 0, is_loss=True)

    def _explained(self, failure: Failure) -> Failure:
        """Release the workers that wait for the others, and find out where the one at fault was."""
        if self._kvstore is not None:
            self._kvstore.abort.remote(failure.message, failure.worker)
        if failure.traceback or failure.worker is None:
            return failure
        member = self._members[failure.worker]
        if failure.is_loss:
            stacks = member.examine()
        else:
            stacks = ""
            with contextlib.suppress(ray.exceptions.RayError):
                member.drain(_LAST_POLL_SECONDS)
        # A local cluster's logs go when it is closed, so the failure takes the end of this one along.
        story = f"{member}'s log ends:\n{member.last_words}\n" if member.last_words else ""
        if stacks:
            stacks = f"{member} was here:\n{stacks}"
            self._report(Output(member.rank, stacks))
        # A crash comes from the code that it ran, and would come again.
        return dataclasses.replace(failure, traceback=story + stacks, is_loss=failure.is_loss and _CRASH not in stacks)

    def _salvage(self) -> None:
        """A job that stops early often has a checkpoint, a log or files that must not be lost with it."""
        began, silent = time.monotonic(), []
        for member in self._members:
            try:
                member.drain(max(began + _LAST_POLL_SECONDS - time.monotonic(), TICK))
            except ray.exceptions.RayError:
                silent.append(member)

        def wait(references: list[Any], complaint: str) -> list[Any]:
            return wait_for(references, began + _SALVAGE_SECONDS - time.monotonic(), complaint, lambda: False)

        if self._members[0] not in silent:
            with contextlib.suppress(ray.exceptions.RayError, FailedError, OSError):
                self._store_files(wait)

    def _store_files(self, wait: file_transfer.Wait) -> None:
        if not self._order:
            self._store_checkpoint(wait)
            file_transfer.collect(self._members[0], "outputs", self._depot.outputs, wait)

    def _store_checkpoint(self, wait: file_transfer.Wait) -> bool:
        position = self._members[0].checkpoint
        if position is None or position == self._stored:
            return False
        with self._depot.receiving(position) as folder:
            file_transfer.collect(self._members[0], "checkpoint", folder, wait)
        self._stored = position
        return True

    def _wait_to_start(self, references: list[Any], complaint: str) -> list[Any]:
        return wait_for(references, self._limits.start_seconds, complaint, lambda: self._halt.is_asked)

    def _wait_for_files(self, references: list[Any], complaint: str) -> list[Any]:
        seconds = self._limits.step_seconds
        try:
            return wait_for(references, seconds, complaint, lambda: self._halt.seconds_overdue > _SALVAGE_SECONDS)
        except FailedError as error:
            raise FailedError(dataclasses.replace(error.failure, worker=0)) from None
        except ray.exceptions.RayError:
            raise FailedError(Failure(f"{self._members[0]} was lost while it sent files.", 0, is_loss=True)) from None


def _last_line(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[-1:])[:500]
