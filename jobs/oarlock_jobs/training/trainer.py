"""The training loop of a model job. Every worker runs it, and they meet at the exchange."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.data.read_ahead import prefetched
from oarlock_engine.ir.arrays import FLOAT16, FLOAT32, FLOAT64, as_dtype
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import DataParallel, UpdateState
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.parallel.group import ExecutorGroup, Keep, ShardBatch, split_evenly
from oarlock_engine.parallel.replica import Replica
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.finite import FiniteGuard
from oarlock_engine.runtime.randomness import RandomStream, drawing_from
from oarlock_engine.runtime.stopwatch import Stopwatch
from oarlock_engine.runtime.transfers import Parts, inbox_for
from oarlock_engine.support.errors import EngineError
from oarlock_engine.support.figures import seconds_between_reports
from oarlock_jobs.spec.arguments import custom_operators
from oarlock_jobs.spec.data import ArraySource, Batch, JobData, Purpose
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.parameters import starting_values
from oarlock_jobs.spec.recipe import Recipe
from oarlock_jobs.spec.scoring import Note, Scoreboard
from oarlock_jobs.training.checkpoint import Checkpoint
from oarlock_jobs.training.checkpoint_store import CheckpointPosition, CheckpointRequest, CheckpointStore
from oarlock_jobs.training.profiling import StepProfiler
from oarlock_jobs.training.reports import CannotGiveWay, EpochReport, Kernels, ProgressReport, Report
from oarlock_jobs.training.tables import TableGradients
from oarlock_jobs.training.users_state import UsersState
from oarlock_mx._storage import declared_stype
from oarlock_mx._updating import Table, WeightUpdater
from oarlock_mx.context import Context

_SUPERVISORS_HEAD_START = 60.0
"""It takes a stuck read for a stall, and has the job tried again. So its deadline passes first."""
Staged = AbstractContextManager[Parts]


def gradient_layout(recipe: Recipe) -> FlatLayout:
    specs = {name: recipe.model.parameters[name] for name in recipe.trained if name not in recipe.tables}
    dtype = FLOAT64 if any(spec.dtype == FLOAT64 for spec in specs.values()) else FLOAT32
    return FlatLayout({name: spec.shape for name, spec in specs.items()}, dtype)


class TrainingLoop:
    """Only rank 0 keeps the metrics, and only it reports. It also says when all are to checkpoint or pause.

    Metrics run one batch behind: by the time that a batch's outputs are looked at, a GPU is busy with the next.
    """

    def __init__(
        self,
        recipe: Recipe,
        device: Device,
        exchange: Exchange,
        report: Callable[[Report], None],
        checkpoints: CheckpointStore,
        outputs: Path,
        start: Checkpoint | None = None,
        step_seconds: float = Limits.step_seconds,
    ) -> None:
        """Rank 0 writes the `checkpoints`, the last with the trained model, and a profile in `outputs`."""
        self._checkpoints = checkpoints
        self._read_seconds = step_seconds + _SUPERVISORS_HEAD_START
        self._recipe = recipe
        self._settings = settings = recipe.settings
        self._device = device
        self._exchange = exchange
        self._report = report if exchange.rank == 0 else lambda report: None
        self._shards = split_evenly(settings.shards, settings.workers)[exchange.rank]
        model, layout = recipe.model, gradient_layout(recipe)
        half = None if settings.dtype == "float32" else as_dtype(settings.dtype)
        self._parallel = DataParallel(device, layout, exchange, scales_loss=half is not None and half == FLOAT16)
        self._scaler = self._parallel.scaler
        given = start.params | start.shards[0].aux if start else recipe.params
        values = starting_values(model, recipe.initializer, given, settings.seed)
        self._replica = Replica(self._parallel, self._shards, values, model.graph.aux_names)
        self._tables = tables = TableGradients(model, recipe.tables, device)
        planner = Planner(tables.graph, device, tables.dtypes, Mode(half, settings.deterministic))
        scale = self._scaler.scale if self._scaler else None
        self._group = ExecutorGroup(planner, self._replica, scale, watched_inputs=list(tables.taps))
        held = {
            name: Table(self._replica.parameters[name], declared_stype(model.graph.variables[name]))
            for name in recipe.tables
        }
        context = Context(device.kind, device.index)
        self._updater = WeightUpdater(recipe.optimizer, self._parallel, context, recipe.trained, held)
        self._inbox = inbox_for(device)
        self._scores = Scoreboard(model, recipe.metrics)
        self._unscored: list[Callable[[], Note]] = []
        self._profiler = StepProfiler(settings.profile_steps, device, exchange, outputs)
        self._watch = Stopwatch()
        self.step = self._epochs_done = 0
        self.batches_done = 0
        """Of training and of validation: it shows that the job is alive."""
        self._began = self._epoch_began = self._reported = time.monotonic()
        self._rows_unreported = 0
        self._kernels = Kernels({})
        roots = [*custom_operators(recipe.symbol).values(), recipe.optimizer, recipe.metrics]
        self._users_state = UsersState(roots, self._shards, Context(device.kind, device.index))
        if start:
            self._go_on_from(start)
        self._first_step = self.step + 1
        self.activity = f"at step {self._first_step}"

    def run(self) -> bool:
        """Whether it has finished. Otherwise it has paused."""
        guard = FiniteGuard(checks_gradients=self._scaler is None, names_steps=False)
        probing = probes.probing(guard) if self._settings.stop_at_nan else contextlib.nullcontext()
        with probing, self._users_state.watching():
            while self._epochs_done < self._settings.epochs:
                if not self._train_epoch():
                    return False
                self._end_epoch()
        self._profiler.finish()
        self._checkpoint()
        return True

    def _train_epoch(self) -> bool:
        settings, train = self._settings, self._recipe.train
        first = self.step - self._epochs_done * train.steps(settings.batch_size)
        if not first:
            self._epoch_began = time.monotonic()
            self._scores.reset()
        batches = self._batches(train, settings.shuffle, self._epochs_done, first)
        with contextlib.closing(self._profiler.steps(batches)) as steps, self._watch.running():
            self._watch.switch("data")
            for batch, staged in steps:
                self._train(batch, staged)
                request = self._exchange.word
                self._report_progress(is_last=request in (CheckpointRequest.PAUSE, CheckpointRequest.GIVE_WAY))
                if request or not self.step % (settings.checkpoint_every or math.inf):
                    lacking = self._checkpoint()
                    if request is CheckpointRequest.PAUSE or (request is CheckpointRequest.GIVE_WAY and not lacking):
                        return False
                    if request is CheckpointRequest.GIVE_WAY:
                        self._checkpoints.give_way.clear()
                        self._report(CannotGiveWay(lacking))
                self._watch.switch("data")
        return True

    def _end_epoch(self) -> None:
        epoch = self._epochs_done + 1
        self.activity = f"at the end of epoch {epoch}"
        trained = self._final_metrics()
        self._replica.average_aux()
        self._stop_if_diverged()
        self.activity = f"in validation after epoch {epoch}"
        validated = self._validate(self._recipe.validation) if self._recipe.validation else {}
        seconds = time.monotonic() - self._epoch_began
        self._report(EpochReport(epoch, seconds, trained, validated, *self._loss_scaling()))
        self._epochs_done = epoch
        self.activity = f"at step {self.step + 1}"

    def _checkpoint(self) -> list[str]:
        """Gives what could not be saved, on any worker."""
        self.activity = f"while saving step {self.step}"
        # The last good checkpoint must not give way to one that is of no use.
        self._stop_if_diverged()
        self._score_the_rest()
        variables, operators, snapshots = self._users_state.save()
        objects = {}
        if self._exchange.rank == 0:
            held = {
                "optimizer": self._recipe.optimizer,
                "optimizer_states": self._updater.states(),
                "metrics": self._recipe.metrics,
            }
            objects = {name: snapshots.take(value, name) for name, value in held.items()}
        lacking = sorted({name for of_worker in self._exchange.gather(snapshots.lacking) for name in of_worker})
        workers = self._exchange.gather((self._replica.shard_states(), operators, variables), to_all=False)
        if self._exchange.rank == 0:
            state = Checkpoint(
                step=self.step,
                epochs_done=self._epochs_done,
                epoch_seconds=time.monotonic() - self._epoch_began,
                rows=len(self._recipe.train.source),
                params=self._replica.host_parameters(),
                shards=[shard for states, _, _ in workers for shard in states.values()],
                operators={shard: made for _, own, _ in workers for shard, made in own.items()},
                variables={min(states): changes for states, _, changes in workers},
                lacking=lacking,
                **objects,
                has_scores=not self._scores.is_empty,
                loss_scaler=self._parallel.state().loss_scaler,
            )
            with self._checkpoints.writing(CheckpointPosition(self.step, self._epochs_done)) as folder:
                state.write(folder, self._recipe)
        self.activity = f"at step {self.step + 1}"
        return lacking

    def _go_on_from(self, start: Checkpoint) -> None:
        self._users_state.load(start.variables_of(self._shards[0]), start.operators)
        restorer = self._users_state.restorer
        self.step, self._epochs_done = start.step, start.epochs_done
        self._epoch_began -= start.epoch_seconds
        self._replica.load_shard_states(start.shards)
        # Before the optimizer's own counts, which making states may change.
        states = restorer.restore_states(self._updater.fresh_states(), start.optimizer_states)
        restorer.restore(self._recipe.optimizer, start.optimizer)
        self._parallel.load(UpdateState(self._updater.take_states(states), start.loss_scaler))
        if self._exchange.rank == 0:
            restorer.restore(self._recipe.metrics, start.metrics)
            self._scores.is_empty = not start.has_scores

    def _train(self, batch: Batch, staged: Staged) -> None:
        with staged as parts:
            self._watch.switch("compute")
            shards = self._shard_batches(batch, parts, Purpose.TRAINING, self.step)
            started = self._group.forward_backward(shards, self._noting(batch))
        self._watch.switch("metrics")
        with self._profiler.span("Metrics"):
            earlier = self._earlier_notes(started)
        self._watch.switch("exchange")
        self._exchange.word = self._checkpoints.request()
        with self._profiler.span("Exchanging gradients"):
            notes = self._parallel.sum_gradients(earlier)
            of_tables = self._tables.summed(self._group.input_grads, self._exchange)
        self._watch.switch("update")
        optimizer = self._recipe.optimizer
        if not optimizer._rescale_given:
            optimizer.rescale_grad = 1 / batch.rows
        # Every worker makes the same update, so an optimizer that draws random numbers must draw the same ones.
        stream = RandomStream(self._settings.seed, Purpose.UPDATE, self.step, seeds_user_code=True)
        with drawing_from(stream), self._profiler.span("Updating weights"):
            self._updater.update(of_tables)
        self._watch.switch("metrics")
        with self._profiler.span("Metrics"):
            self._record(notes)
        self._watch.end_step()
        self.step += 1
        self.activity = f"at step {self.step + 1}"
        self._rows_unreported += batch.rows

    def _validate(self, dataset: JobData) -> dict[str, float]:
        self._scores.reset()
        for number, (batch, staged) in enumerate(self._batches(dataset, False, epoch=0)):
            with staged as parts:
                started = self._group.predict(
                    self._shard_batches(batch, parts, Purpose.VALIDATION, number), self._noting(batch)
                )
            self._record(self._exchange.gather(self._earlier_notes(started), to_all=False))
        return self._final_metrics()

    def _batches(self, dataset: JobData, shuffle: bool, epoch: int, first: int = 0) -> Iterator[tuple[Batch, Staged]]:
        settings, model = self._settings, self._recipe.model
        batches = dataset.batches(
            settings.batch_size,
            settings.shards,
            self._shards,
            shuffle,
            settings.seed,
            epoch,
            first,
            self._device.kind == "gpu",
        )

        def checked_and_staged(batch: Batch) -> tuple[Batch, Staged]:
            # Arrays were checked whole, before the job was accepted.
            if not isinstance(dataset.source, ArraySource):
                for shard, feeds in batch.feeds.items():
                    model.check_names(feeds)
                    model.check_values(feeds, batch.indices[shard])
            return batch, self._inbox.stage(list(batch.feeds.values()))

        return prefetched(map(checked_and_staged, batches), self._read_seconds)

    def _shard_batches(self, batch: Batch, parts: Parts, purpose: Purpose, step: int) -> list[ShardBatch]:
        seed = self._settings.seed
        return [
            ShardBatch(shard, self._tables.fed(feeds), RandomStream(seed, purpose, step, shard, seeds_user_code=True))
            for shard, feeds in zip(batch.feeds, parts)
        ]

    def _noting(self, batch: Batch) -> Keep[Callable[[], Note]]:
        return self._tables.keeping(lambda shard, outputs: self._scores.start_note(batch.feeds[shard], outputs))

    def _earlier_notes(self, started: list[Callable[[], Note]]) -> list[Note]:
        """The notes on the batch before the one whose notes have just been `started`."""
        notes = [note() for note in self._unscored]
        self._unscored = started
        return notes

    def _record(self, notes: list[list[Note]]) -> None:
        for note in (note for of_worker in notes for note in of_worker):
            self._scores.record(note)
        self.batches_done += 1

    def _score_the_rest(self) -> None:
        self._record(self._exchange.gather(self._earlier_notes([]), to_all=False))

    def _final_metrics(self) -> dict[str, float]:
        self._score_the_rest()
        return self._scores.values()

    def _stop_if_diverged(self) -> None:
        if name := self._replica.first_not_finite(self._recipe.tables):
            raise EngineError(
                f"{name!r} holds NaN or infinity, so training cannot recover. "
                "Look for such values in the data, or lower the learning rate. stop_at_nan=True finds the first."
            )

    def _loss_scaling(self) -> tuple[float | None, int]:
        if self._scaler is None:
            return None, 0
        return float(self._device.to_host(self._scaler.scale)[0]), int(self._device.to_host(self._scaler.verdict)[1])

    def _report_progress(self, is_last: bool) -> None:
        now, steps = time.monotonic(), self._recipe.train.steps(self._settings.batch_size) * self._settings.epochs
        gap = seconds_between_reports(now - self._began)
        if self._exchange.rank != 0 or (
            now - self._reported < gap and self.step not in (self._first_step, steps) and not is_last
        ):
            return
        kernels = Kernels({**self._group.kernels(), ("optimizer", self._updater.kernel): 1})
        if kernels != self._kernels:
            self._kernels = kernels
            self._report(kernels)
        speed, rate = self._rows_unreported / (now - self._reported), self._updater.latest_rate
        epoch, metrics, seconds = self._epochs_done + 1, self._scores.values(), self._watch.take_means()
        self._report(ProgressReport(epoch, self._settings.epochs, self.step, steps, speed, rate, metrics, seconds))
        self._reported, self._rows_unreported = now, 0
