"""The training loop of a model job. Every worker runs it, and they meet at the exchange."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from oarlock_engine.arrays import FLOAT16, FLOAT32, FLOAT64, as_dtype
from oarlock_engine.devices import Device
from oarlock_engine.errors import EngineError
from oarlock_engine.exchange import Exchange
from oarlock_engine.flat import FlatLayout
from oarlock_engine.formats.params import save_params
from oarlock_engine.group import ExecutorGroup, Fetches, ShardBatch, split_evenly
from oarlock_engine.loss_scaling import LossScaler
from oarlock_engine.planning.planner import Mode, Planner
from oarlock_engine.randomness import RandomStream, drawing_from
from oarlock_engine.replica import Replica
from oarlock_engine.transfers import Parts, inbox_for
from oarlock_engine.updates import best_update
from oarlock_mx._jobs.data import ArraySource, Batch, Dataset, Feeds, Purpose
from oarlock_mx._jobs.parameters import starting_values
from oarlock_mx._jobs.recipe import Recipe
from oarlock_mx._jobs.scoring import Note, Scoreboard
from oarlock_mx._updating import WeightUpdater
from oarlock_workers.prefetch import prefetched
from oarlock_workers.reports import EpochResult, Kernels, Progress, Report

_SHORTEST_REPORT_GAP, _LONGEST_REPORT_GAP = 0.25, 10.0
Staged = AbstractContextManager[Parts]


def gradient_layout(recipe: Recipe) -> FlatLayout:
    specs = {name: recipe.model.parameters[name] for name in recipe.trained}
    dtype = FLOAT64 if any(spec.dtype == FLOAT64 for spec in specs.values()) else FLOAT32
    return FlatLayout({name: spec.shape for name, spec in specs.items()}, dtype)


class Trainer:
    """Only rank 0 keeps the metrics, and only it reports.

    Metrics run one batch behind: by the time that a batch's outputs are looked at, a GPU is busy with the next.
    """

    def __init__(self, recipe: Recipe, device: Device, exchange: Exchange, report: Callable[[Report], None]) -> None:
        self._recipe = recipe
        self._settings = settings = recipe.settings
        self._device = device
        self._exchange = exchange
        self._report = report if exchange.rank == 0 else lambda report: None
        self._shards = split_evenly(settings.shards, settings.workers)[exchange.rank]
        model, layout = recipe.model, gradient_layout(recipe)
        half = None if settings.dtype == "float32" else as_dtype(settings.dtype)
        self._scaler = LossScaler(device) if half is not None and half == FLOAT16 else None
        values = starting_values(model, recipe.initializer, recipe.params, settings.seed)
        self._replica = Replica(device, self._shards, values, model.graph.aux_names, layout, exchange)
        planner = Planner(model.graph, device, model.dtypes, Mode(half, settings.deterministic))
        self._group = ExecutorGroup(planner, self._replica, self._scaler.scale if self._scaler else None)
        self._updater = WeightUpdater(recipe.optimizer, best_update(device, layout, self._replica.weights))
        self._inbox = inbox_for(device)
        self._scores = Scoreboard(model, recipe.metrics)
        self._unscored: list[tuple[Feeds, Fetches]] = []
        self._aux: dict[str, np.ndarray] = {}
        self.step = 0
        self.batches_done = 0
        """Of training and of validation: it shows that the job is alive."""
        self.activity = "at step 1"
        self._began = self._reported = time.monotonic()
        self._rows_unreported = 0
        self._kernels = Kernels({})

    def run(self) -> None:
        for epoch in range(1, self._settings.epochs + 1):
            began = time.monotonic()
            self._scores.reset()
            for batch, staged in self._batches(self._recipe.train, self._settings.shuffle, epoch - 1):
                self._train(batch, staged)
                self._report_progress(epoch)
            self.activity = f"at the end of epoch {epoch}"
            trained = self._final_metrics()
            self._aux = self._replica.average_aux()
            self._stop_if_diverged()
            self.activity = f"in validation after epoch {epoch}"
            validated = self._validate(self._recipe.validation) if self._recipe.validation else {}
            self._report(EpochResult(epoch, time.monotonic() - began, trained, validated, *self._loss_scaling()))
            self.activity = f"at step {self.step + 1}"
        self.activity = "while saving the model"

    def export(self, folder: Path) -> None:
        """Write the pair of files that MXNet's `load_checkpoint("model", epochs)` reads."""
        model = self._recipe.model
        values = self._replica.host_parameters() | self._aux
        roles = dict.fromkeys(values, "arg") | dict.fromkeys(self._aux, "aux")
        arrays = {f"{roles[name]}:{name}": values[name].astype(spec.dtype) for name, spec in model.parameters.items()}
        self._recipe.symbol.save(folder / "model-symbol.json")
        save_params(folder / f"model-{self._settings.epochs:04d}.params", arrays)

    def _train(self, batch: Batch, staged: Staged) -> None:
        with staged as parts:
            shards = self._shard_batches(batch, parts, Purpose.TRAINING, self.step)
            outputs = self._group.forward_backward(shards, self._scores.wanted)
        total, notes = self._exchange.pull(self._earlier_notes(batch, outputs))
        optimizer = self._recipe.optimizer
        if not optimizer._rescale_given:
            optimizer.rescale_grad = 1 / batch.rows
        # Every worker makes the same update, so an optimizer that draws random numbers must draw the same ones.
        with drawing_from(RandomStream(self._settings.seed, Purpose.UPDATE, self.step, seeds_user_code=True)):
            self._updater.update(total, self._scaler.judge(total) if self._scaler else None)
        self._record(notes)
        self.step += 1
        self.activity = f"at step {self.step + 1}"
        self._rows_unreported += batch.rows

    def _validate(self, dataset: Dataset) -> dict[str, float]:
        self._scores.reset()
        for number, (batch, staged) in enumerate(self._batches(dataset, False, epoch=0)):
            with staged as parts:
                outputs = self._group.predict(
                    self._shard_batches(batch, parts, Purpose.VALIDATION, number), self._scores.wanted
                )
            self._record(self._exchange.gather(self._earlier_notes(batch, outputs), to_all=False))
        return self._final_metrics()

    def _batches(self, dataset: Dataset, shuffle: bool, epoch: int) -> Iterator[tuple[Batch, Staged]]:
        settings, model = self._settings, self._recipe.model
        batches = dataset.batches(settings.batch_size, settings.shards, self._shards, shuffle, settings.seed, epoch)

        def checked_and_staged(batch: Batch) -> tuple[Batch, Staged]:
            # Arrays were checked whole, before the job was accepted.
            if not isinstance(dataset.source, ArraySource):
                for shard, feeds in batch.feeds.items():
                    model.check_names(feeds)
                    model.check_values(feeds, batch.indices[shard])
            return batch, self._inbox.stage(list(batch.feeds.values()))

        return prefetched(map(checked_and_staged, batches))

    def _shard_batches(self, batch: Batch, parts: Parts, purpose: Purpose, step: int) -> list[ShardBatch]:
        seed = self._settings.seed
        return [
            ShardBatch(shard, feeds, RandomStream(seed, purpose, step, shard, seeds_user_code=True))
            for shard, feeds in zip(batch.feeds, parts)
        ]

    def _earlier_notes(self, batch: Batch | None, outputs: list[Fetches]) -> list[Note]:
        """The notes on the batch before this one. A source may reuse its arrays, so this one's labels are copied."""
        notes = [self._scores.note(labels, [wait() for wait in fetches]) for labels, fetches in self._unscored]
        labels = (
            [{name: feeds[name].copy() for name in self._recipe.model.labels} for feeds in batch.feeds.values()]
            if batch
            else []
        )
        self._unscored = list(zip(labels, outputs))
        return notes

    def _record(self, notes: list[list[Note]]) -> None:
        for note in (note for of_worker in notes for note in of_worker):
            self._scores.record(note)
        self.batches_done += 1

    def _final_metrics(self) -> dict[str, float]:
        self._record(self._exchange.gather(self._earlier_notes(None, []), to_all=False))
        return self._scores.values()

    def _stop_if_diverged(self) -> None:
        if name := self._replica.first_not_finite():
            raise EngineError(
                f"{name!r} holds NaN or infinity, so training cannot recover. "
                "Look for such values in the data, or lower the learning rate."
            )

    def _loss_scaling(self) -> tuple[float | None, int]:
        if self._scaler is None:
            return None, 0
        return float(self._device.to_host(self._scaler.scale)[0]), int(self._device.to_host(self._scaler.verdict)[1])

    def _report_progress(self, epoch: int) -> None:
        now, steps = time.monotonic(), self._recipe.train.steps(self._settings.batch_size) * self._settings.epochs
        # Reports thin out as a job ages, since every one is stored.
        gap = min(max((now - self._began) / 200, _SHORTEST_REPORT_GAP), _LONGEST_REPORT_GAP)
        if self._exchange.rank != 0 or (now - self._reported < gap and self.step not in (1, steps)):
            return
        kernels = Kernels({**self._group.kernels(), ("optimizer", self._updater.kernel): 1})
        if kernels != self._kernels:
            self._kernels = kernels
            self._report(kernels)
        speed, rate = self._rows_unreported / (now - self._reported), float(self._recipe.optimizer.learning_rate)
        self._report(Progress(epoch, self._settings.epochs, self.step, steps, speed, rate, self._scores.values()))
        self._reported, self._rows_unreported = now, 0
