"""One attempt at a job: placing its actors, giving them its files, watching them, and clearing up."""

import contextlib
import dataclasses
import math
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from oarlock_engine.formats.atomic import replacing
from oarlock_mx._jobs.spec import JobSpec
from oarlock_workers.cluster import Cluster
from oarlock_workers.kvstore import KVStoreActor
from oarlock_workers.output_log import read_output
from oarlock_workers.reports import Failure, Output, Report, Started
from oarlock_workers.script_order import NAMESPACE, ScriptOrder, ScriptSpec
from oarlock_workers.worker import Poll, Whereabouts, WorkerActor

_CHUNK = 8 * 2**20
_LAST_WORDS = 12_000
_SALVAGE_SECONDS = 20.0
_TICK = 0.25
_LAST_POLL_SECONDS = 3.0
_KVSTORE_HEAD_START = 5.0
"""The kvstore can name the worker that is late, so its deadline passes first."""


@dataclasses.dataclass(frozen=True)
class Limits:
    step_seconds: float = 600
    """For one step, and for loading the job."""
    start_seconds: float = 600
    """For placing the workers, and for each piece of a file on its way to or from them."""
    log_bytes: int = 32 * 2**20
    """For one job, shared among its workers."""


class CancelledError(Exception):
    pass


class _FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclasses.dataclass
class _Member:
    rank: int
    actor: Any
    place: Whereabouts | None = None
    log_offset: int = 0
    polling: Any = None
    batches_done: int = 0
    last_words: str = ""


class Crew:
    def __init__(
        self,
        cluster: Cluster,
        spec: JobSpec | ScriptSpec,
        limits: Limits,
        report: Callable[[Report], None],
        cancelled: threading.Event,
    ) -> None:
        self._cluster = cluster
        self._spec = spec
        self._limits = limits
        self._report = report
        self._cancelled = cancelled
        self._log_limit = limits.log_bytes // spec.workers
        self._members: list[_Member] = []
        self._kvstore: Any = None
        self._attempt = secrets.token_hex(6)
        self._order: ScriptOrder | None = None
        if isinstance(spec, ScriptSpec):
            address = ray.get_runtime_context().gcs_address if spec.workers > 1 else None
            where = {
                "device": cluster.device,
                "deadline": limits.step_seconds,
                "ray_address": address,
                "prefix": self._attempt,
            }
            self._order = ScriptOrder(**vars(spec), **where)  # type: ignore[arg-type]

    def run(self, inputs: Path, outputs: Path) -> Failure | None:
        """Train from the files in `inputs`, and leave the model in `outputs`. Raises `CancelledError` if told to."""
        group = placement_group([self._cluster.worker_resources] * self._spec.workers, strategy="PACK")
        try:
            self._await([group.ready()], "The cluster did not make room for the workers")
            self._hire(group, inputs)
            folders = self._deliver(inputs)
            try:
                self._supervise(folders)
            except _FailedError as error:
                self._after_failure(error.failure)
                self._salvage(outputs)
                raise
            except CancelledError:
                self._salvage(outputs)
                raise
            finally:
                self._drain()
            self._collect(outputs)
        except _FailedError as error:
            return self._with_last_words(error.failure)
        except ray.exceptions.RayError as error:
            return Failure(f"A worker was lost or could not start: {_last_line(error)}", traceback=str(error))
        finally:
            self._dismiss()
            remove_placement_group(group)
        return None

    def _hire(self, group: Any, inputs: Path) -> None:
        cluster, workers = self._cluster, self._spec.workers
        resources = {f"num_{cluster.device}s": cluster.share}
        order = self._order
        for rank in range(workers):
            named = {"name": order.worker_name(rank), "namespace": NAMESPACE} if order else {}
            actor = WorkerActor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank), **resources, **named
            )
            self._members.append(_Member(rank, actor.remote(rank, cluster.device, cluster.threads)))
        spec = self._spec
        if spec.replicas > 1 if isinstance(spec, ScriptSpec) else workers > 1 or spec.settings.kvstore == "nccl":
            named = {"name": order.peers_name, "namespace": NAMESPACE} if order else {}
            kvstore = KVStoreActor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, 0), **named)
            self._kvstore = kvstore.remote(workers, self._limits.step_seconds)
        settling = [member.actor.settle.remote(self._attempt, inputs) for member in self._members]
        for member, place in zip(self._members, self._await(settling, "The workers did not start")):
            member.place = place

    def _deliver(self, inputs: Path) -> list[Path]:
        """Each worker's folder of inputs. Those on this node read the server's own; any other node gets one copy."""
        own_node = ray.get_runtime_context().get_node_id()
        folders = []
        receivers: dict[str, Any] = {}
        for member in self._members:
            assert member.place is not None
            if member.place.node == own_node and member.place.sees_inputs:
                folders.append(inputs)
            else:
                folders.append(member.place.folder / "inputs")
                receivers.setdefault(member.place.node, member.actor)
        for path in sorted(inputs.iterdir()) if receivers else ():
            with path.open("rb") as file:
                while data := file.read(_CHUNK):
                    piece = ray.put(data)
                    sending = [actor.receive.remote(path.name, piece) for actor in receivers.values()]
                    self._await(sending, f"{path.name} did not reach the workers")
        return folders

    def _start(self, folders: Sequence[Path]) -> dict[Any, _Member]:
        """The calls that last as long as the job does, and their workers."""
        members, order = self._members, self._order
        if order is None:
            start = (self._kvstore, self._limits.step_seconds)
            return {
                member.actor.run.remote(self._spec, folder, *start): member for member, folder in zip(members, folders)
            }
        self._await(
            [member.actor.unpack.remote(folder) for member, folder in zip(members, folders)],
            "The code was not unpacked",
        )
        self._report(Started(f"{order.workers} {order.device.upper()} worker{'s' * (order.workers > 1)}"))
        return {
            member.actor.run_script.remote(dataclasses.replace(order, replica=member.rank)): member
            for member in members[: order.replicas]
        }

    def _supervise(self, folders: Sequence[Path]) -> None:
        # A script keeps its own pace. Only its waits for other workers have a deadline.
        deadline = math.inf if self._order else self._limits.step_seconds
        running = self._start(folders)
        last_progress = time.monotonic()
        while running:
            self._stop_if_cancelled()
            for finished in ray.wait(list(running), timeout=_TICK)[0]:
                member = running.pop(finished)
                try:
                    failure = ray.get(finished)
                except ray.exceptions.OutOfMemoryError:
                    failure = Failure(
                        f"Worker {member.rank} was ended because its host ran out of memory.", member.rank
                    )
                except ray.exceptions.RayError:
                    failure = Failure(
                        f"Worker {member.rank} died: it crashed, was killed, or lost its node.", member.rank
                    )
                if failure:
                    raise _FailedError(failure)
                if self._order and self._kvstore is not None:
                    self._kvstore.abort.remote(f"Replica {member.rank} ended while this one waited for it.")
            if sum(map(self._poll, self._members)):
                last_progress = time.monotonic()
            if time.monotonic() - last_progress > deadline + _KVSTORE_HEAD_START:
                raise _FailedError(Failure(f"No step was finished within the deadline of {deadline:g} s."))

    def _after_failure(self, failure: Failure) -> None:
        """Release the workers that wait for the others, and have one that is merely stuck say where."""
        asked = [] if self._kvstore is None else [self._kvstore.abort.remote(failure.message, failure.worker)]
        if not failure.traceback and not self._order:
            asked.append(self._members[failure.worker or 0].actor.print_stacks.remote())
        if asked:
            ray.wait(asked, num_returns=len(asked), timeout=_LAST_POLL_SECONDS)

    def _with_last_words(self, failure: Failure) -> Failure:
        """A local cluster's logs go when it is closed, so a failure with no traceback takes the end of one along."""
        rank = failure.worker or 0
        if failure.traceback or rank >= len(self._members) or not self._members[rank].last_words:
            return failure
        return dataclasses.replace(failure, traceback=f"Worker {rank}'s log ends:\n{self._members[rank].last_words}")

    def _poll(self, member: _Member) -> bool:
        """Whether it has moved on. This never blocks: user code can hold a worker's interpreter for a long time."""
        before = member.batches_done
        if member.polling is not None and ray.wait([member.polling], timeout=0)[0]:
            with contextlib.suppress(ray.exceptions.RayError):
                self._pass_on(member, ray.get(member.polling))
            member.polling = None
        if member.polling is None:
            member.polling = member.actor.poll.remote(member.log_offset, self._log_limit, False)
        return member.batches_done > before

    def _pass_on(self, member: _Member, poll: Poll) -> None:
        member.batches_done = poll.batches_done
        for report in poll.reports:
            self._report(report)
        if poll.output:
            member.log_offset += len(poll.output)
            text = poll.output.decode(errors="replace")
            if member.log_offset >= self._log_limit:
                text += f"\n[The log stops here: a worker of this job may print {self._log_limit} bytes.]\n"
            member.last_words = (member.last_words + text)[-_LAST_WORDS:]
            self._report(Output(member.rank, text))

    def _drain(self) -> None:
        """Pass on all that the workers have yet to say."""
        give_up = time.monotonic() + _LAST_POLL_SECONDS
        for member in self._members:
            try:
                if member.polling is not None:
                    self._pass_on(member, ray.get(member.polling, timeout=max(give_up - time.monotonic(), _TICK)))
                while True:
                    asking = member.actor.poll.remote(member.log_offset, self._log_limit, True)
                    self._pass_on(member, poll := ray.get(asking, timeout=_LAST_POLL_SECONDS))
                    if not poll.output:
                        break
            except ray.exceptions.RayError:
                # A dead worker's last words can still be read if it was on this host.
                with contextlib.suppress(OSError):
                    while member.place and (
                        output := read_output(member.place.log, member.log_offset, self._log_limit, True)
                    ):
                        self._pass_on(member, Poll([], output, 0))

    def _salvage(self, outputs: Path) -> None:
        """A script that stops early has often saved checkpoints, which must not be lost with it."""
        if self._order:
            with contextlib.suppress(ray.exceptions.RayError, _FailedError, OSError):
                self._collect(outputs, _SALVAGE_SECONDS)

    def _collect(self, outputs: Path, seconds: float | None = None) -> None:
        """Within `seconds`, if given, and then even for a job that was cancelled."""
        first, give_up = self._members[0].actor, time.monotonic() + (seconds or 0)

        def ask(reference: Any) -> Any:
            if seconds:
                return ray.get(reference, timeout=max(give_up - time.monotonic(), 0))
            return self._await([reference], "The job's files did not arrive from worker 0")[0]

        for name, size in ask(first.list_outputs.remote()).items():
            target = outputs / name.encode(errors="replace").decode()
            if not target.resolve().is_relative_to(outputs.resolve()):
                raise _FailedError(Failure(f"The output {name!r} lies outside the job's directory."))
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as file:
                for offset in range(0, size, _CHUNK):
                    file.write(ask(first.send.remote(name, offset, _CHUNK)))

    def _dismiss(self) -> None:
        for actor in [member.actor for member in self._members] + [self._kvstore] * (self._kvstore is not None):
            ray.kill(actor)
        own_node = ray.get_runtime_context().get_node_id()
        for node, folder in {
            member.place.node: member.place.folder for member in self._members if member.place
        }.items():
            if node == own_node:
                shutil.rmtree(folder, ignore_errors=True)
            else:
                _remove_folder.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                    folder
                )

    def _await(self, references: list[Any], complaint: str) -> list[Any]:
        give_up = time.monotonic() + self._limits.start_seconds
        while ray.wait(references, num_returns=len(references), timeout=_TICK)[1]:
            self._stop_if_cancelled()
            if time.monotonic() > give_up:
                raise _FailedError(Failure(f"{complaint} within {self._limits.start_seconds:g} s."))
        self._stop_if_cancelled()
        return ray.get(references)

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError


@ray.remote(num_cpus=0, max_retries=0)
def _remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _last_line(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[-1:])[:500]
