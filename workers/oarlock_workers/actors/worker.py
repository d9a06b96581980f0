"""The worker actor: it holds one device, loads a job's code, and trains its shards."""

import collections
import contextlib
import os
import socket
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray

from oarlock_engine.ir.devices import Device
from oarlock_engine.parallel.exchange import Exchange, SoloExchange
from oarlock_engine.support.errors import EngineError
from oarlock_engine.support.notices import send_notices_to
from oarlock_jobs.shipping import moved_names
from oarlock_jobs.shipping.archive import unpack
from oarlock_jobs.shipping.arrival import explain_missing
from oarlock_jobs.spec.job_spec import CODE_FILE, OBJECTS_FILE, JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.recipe import Recipe
from oarlock_jobs.training.checkpoint import Checkpoint
from oarlock_jobs.training.checkpoint_store import CheckpointPosition, CheckpointStore
from oarlock_jobs.training.reports import Failed, Finished, Outcome, Report, Started, Stopped, Waiting
from oarlock_jobs.training.trainer import TrainingLoop, gradient_layout
from oarlock_workers.actors import packages
from oarlock_workers.actors.follower import Follower
from oarlock_workers.actors.output_log import LogPiece, capture_output, read_output
from oarlock_workers.actors.scratch import WorkerLocation, lock_folder
from oarlock_workers.actors.stacks import offer_stacks
from oarlock_workers.actors.tracebacks import from_users_code
from oarlock_workers.cluster import processes
from oarlock_workers.exchange.connecting import connect_exchange
from oarlock_workers.exchange.kvstore import ExchangeAbortedError
from oarlock_workers.scripts import working_folder
from oarlock_workers.scripts.script_order import ScriptOrder
from oarlock_workers.scripts.script_process import ScriptProcess

_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 4_000, 60_000


class PollResult(NamedTuple):
    reports: list[Report]
    output: LogPiece
    progress: int
    """It grows with each batch of a model job, and with each poll of a script that is not frozen."""
    checkpoint: CheckpointPosition | None


class Worker(Follower):
    """`run` has one of the actor's threads for as long as the job lasts, and `poll` the other. In a script job, a
    worker that runs no copy of the script follows the one that does.
    """

    def __init__(self, rank: int, device_kind: str, threads: int | None) -> None:
        super().__init__(rank, device_kind, threads)
        self._script: ScriptProcess | None = None
        self._listed: dict[str, Path] = {}
        self._reports: collections.deque[Report] = collections.deque()
        self._unacknowledged: list[Report] = []
        self._acknowledged = 0
        self._polling = threading.Lock()
        self._trainer: TrainingLoop | None = None
        self._is_model_job = True
        self._polls = 0

    def set_up(self, attempt: str, inputs: Path) -> WorkerLocation:
        node = ray.get_runtime_context().get_node_id()
        os.environ[processes.MARK_VARIABLE] = mark = f"{attempt}-{node[:8]}"
        self._folder = folder = lock_folder(mark)
        self._working_folder = working_folder.path_for(mark)
        for part in ("inputs", "start", "outputs", f"code-{self._rank}"):
            (folder / part).mkdir(exist_ok=True)
        self._log, stacks = folder / f"worker-{self._rank}.log", folder / f"worker-{self._rank}.stacks"
        capture_output(self._log)
        offer_stacks(stacks)
        self._checkpoints = CheckpointStore(folder / "checkpoints")
        process = (os.getpid(), psutil.Process().create_time())
        files = (folder, self._log, stacks, os.access(inputs, os.R_OK))
        return WorkerLocation(node, socket.gethostname(), process, *files, mark, self._working_folder)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        os.environ.update(variables)
        sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        if (threads := variables.get("OMP_NUM_THREADS", "")).isdecimal() and int(threads):
            self._threads = int(threads)

    def install(self, requirements: str, inputs: Path, seconds: float) -> Failed | None:
        try:
            packages.use(packages.install(requirements, inputs / CODE_FILE, seconds))
        except (packages.InstallError, OSError) as error:
            message = f"The job's requirements could not be installed on {socket.gethostname()}. {error}"
            return Failed(_cut(message, _LONGEST_MESSAGE))
        return None

    def receive(self, part: str, name: str, data: bytes) -> None:
        with (self._folder / part / name).open("ab") as file:
            file.write(data)

    def run(self, spec: JobSpec, inputs: Path, start: Path | None, kvstore: Any, limits: Limits) -> Outcome:
        """`start` is a checkpoint. Failures come back as text: the server must never unpickle a user's exception."""
        try:
            return Finished() if self._train(spec, inputs, start, kvstore, limits) else Stopped()
        except ExchangeAbortedError as error:
            return Failed(error.message, error.worker, is_loss=True)
        except BaseException as error:
            activity = self._trainer.activity if self._trainer else "while loading the job"
            cause = str(error) if isinstance(error, EngineError) else f"{type(error).__name__}: {error}"
            message = (
                f"Worker {self._rank} on {socket.gethostname()}, {activity}: {cause} {explain_missing(error)}".rstrip()
            )
            return Failed(_cut(message, _LONGEST_MESSAGE), self._rank, _cut(from_users_code(error), _LONGEST_TRACEBACK))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()

    def pause(self, may_refuse: bool) -> None:
        (self._checkpoints.give_way if may_refuse else self._checkpoints.pause).set()

    def make_working_folder(self, inputs: Path) -> None:
        """Called on one worker of each node."""
        working_folder.create(self._working_folder, inputs / CODE_FILE)

    def enter_working_folder(self) -> None:
        self._is_model_job = False
        os.chdir(self._working_folder / "code")

    def run_script(self, order: ScriptOrder) -> Outcome:
        os.environ["OMP_NUM_THREADS"] = str(self._threads)
        self._script = ScriptProcess(order, Path.cwd(), self._log)
        return self._script.run() or Finished()

    def poll(self, reports_seen: int, offset: int, limit: int, final: bool) -> PollResult:
        """Reports are sent again until `reports_seen` covers them, and none comes later than a checkpoint after it."""
        checkpoint = self._checkpoints.claim()
        with self._polling:
            reports = self._unacknowledged[reports_seen - self._acknowledged :]
            reports += [self._reports.popleft() for _ in range(len(self._reports))]
            reports += self._script.new_figures(final) if self._script else []
            self._unacknowledged, self._acknowledged = reports, reports_seen
        if not self._is_model_job:
            self._polls += not (self._script and self._script.is_frozen())
        progress = self._trainer.batches_done if self._trainer else self._polls
        return PollResult(reports, read_output(self._log, offset, limit, final), progress, checkpoint)

    def list_files(self, part: str) -> dict[str, int]:
        """The sizes of the files of its "outputs" or its "checkpoint", which `send` then reads."""
        folder = self._checkpoints.claimed if part == "checkpoint" else self._folder / "outputs"
        self._listed = {path.name: path for path in folder.iterdir()}
        return {name: path.stat().st_size for name, path in self._listed.items()}

    def send(self, name: str, offset: int, size: int) -> bytes:
        with self._listed[name].open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _train(self, spec: JobSpec, inputs: Path, start: Path | None, kvstore: Any, limits: Limits) -> bool:
        send_notices_to(lambda reason: self._reports.append(Waiting(reason)))
        device = self._device()
        recipe = spec.build(inputs, self._load_code(inputs))
        with contextlib.closing(self._exchange(recipe, device, kvstore, limits.step_seconds)) as exchange:
            routes = collections.Counter(route for route in exchange.gather(exchange.route) if route)
            self._checkpoints.interval = limits.checkpoint_seconds
            saved = Checkpoint.read(start, recipe) if start else None
            self._trainer = TrainingLoop(
                recipe,
                device,
                exchange,
                self._reports.append,
                self._checkpoints,
                self._folder / "outputs",
                saved,
                limits.step_seconds,
            )
            if self._rank == 0:
                self._reports.append(Started(_describe(spec.workers, device, routes, saved)))
            return self._trainer.run()

    def _exchange(self, recipe: Recipe, device: Device, kvstore: Any, deadline: float) -> Exchange:
        layout = gradient_layout(recipe)
        if kvstore is None:
            return SoloExchange(device, layout)
        kind = recipe.settings.kvstore
        return connect_exchange(
            kvstore, self._rank, device, layout, deadline, kind == "nccl", declines_nccl=kind == "local"
        )

    def _load_code(self, inputs: Path) -> dict[str, Any]:
        os.chdir(self._folder / f"code-{self._rank}")
        if (inputs / CODE_FILE).exists():
            unpack(inputs / CODE_FILE, Path.cwd())
        sys.path.insert(0, os.getcwd())
        if not (inputs / OBJECTS_FILE).exists():
            return {}
        with (inputs / OBJECTS_FILE).open("rb") as file:
            return moved_names.load(file)


def _describe(workers: int, device: Device, routes: Mapping[str, int], start: Checkpoint | None) -> str:
    ways = " and ".join(f"{route} ({count})" if len(routes) > 1 else route for route, count in routes.items())
    parts = [
        f"{workers} {device.kind.upper()} worker{'s' * (workers > 1)}",
        f"exchanging through {ways}" if ways else "",
        f"from the checkpoint of step {start.step}" if start else "",
        f"which could not hold {', '.join(start.lacking)}: that starts afresh" if start and start.lacking else "",
    ]
    return ", ".join(filter(None, parts))


def _cut(text: str, longest: int) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= longest else f"{text[: longest // 2]}\n[...]\n{text[-longest // 2 :]}"


WorkerActor = ray.remote(num_cpus=0, max_concurrency=2)(Worker)  # type: ignore[call-overload]
