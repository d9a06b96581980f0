"""The training loop of a model job. Every worker runs it, and they meet at the exchange."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from oarlock_engine.arrays import FLOAT32, FLOAT64
from oarlock_engine.devices import Device
from oarlock_engine.exchange import Exchange
from oarlock_engine.flat import FlatLayout
from oarlock_engine.formats.params import save_params
from oarlock_engine.group import ExecutorGroup, ShardBatch, split_evenly
from oarlock_engine.planning.planner import Planner
from oarlock_engine.randomness import RandomStream, drawing_from
from oarlock_mx._jobs.data import ArraySource, Batch, Dataset, Purpose
from oarlock_mx._jobs.parameters import starting_values
from oarlock_mx._jobs.recipe import Recipe
from oarlock_mx._jobs.scoring import Note, Scoreboard
from oarlock_mx._updating import WeightUpdater
from oarlock_workers.prefetch import prefetched
from oarlock_workers.reports import EpochResult, Progress, Report

_SHORTEST_REPORT_GAP, _LONGEST_REPORT_GAP = 0.25, 10.0


def gradient_layout(recipe: Recipe) -> FlatLayout:
    specs = {name: recipe.model.parameters[name] for name in recipe.trained}
    dtype = FLOAT64 if any(spec.dtype == FLOAT64 for spec in specs.values()) else FLOAT32
    return FlatLayout({name: spec.shape for name, spec in specs.items()}, dtype)


class Trainer:
    """Only rank 0 keeps the metrics, and only it reports."""

    def __init__(self, recipe: Recipe, device: Device, exchange: Exchange, report: Callable[[Report], None]) -> None:
        self._recipe = recipe
        self._settings = settings = recipe.settings
        self._exchange = exchange
        self._report = report
        self._shards = split_evenly(settings.shards, settings.workers)[exchange.rank]
        model, layout = recipe.model, gradient_layout(recipe)
        values = starting_values(model, recipe.initializer, recipe.params, settings.seed)
        self._group = ExecutorGroup(Planner(model.graph, device, model.dtypes), self._shards, values, layout, exchange)
        self._updater = WeightUpdater(recipe.optimizer, device, layout, self._group.weights)
        self._scores = Scoreboard(model, recipe.metrics)
        self._aux: dict[str, np.ndarray] = {}
        self.step = 0
        self.batches_done = 0
        """Of training and of validation: it shows that the job is alive."""
        self._began = self._reported = time.monotonic()
        self._rows_unreported = 0

    def run(self) -> None:
        for epoch in range(self._settings.epochs):
            began = time.monotonic()
            self._scores.reset()
            for batch in self._batches(self._recipe.train, self._settings.shuffle, epoch):
                self._train(batch)
                self._report_progress(epoch)
            self._aux = self._group.average_aux()
            trained = self._metric_values()
            validated = self._validate(self._recipe.validation) if self._recipe.validation else {}
            if self._exchange.rank == 0:
                self._report(EpochResult(epoch + 1, time.monotonic() - began, trained, validated))

    def export(self, folder: Path) -> None:
        """Write the pair of files that MXNet's `load_checkpoint("model", epochs)` reads."""
        model = self._recipe.model
        values = self._group.host_parameters() | self._aux
        roles = dict.fromkeys(values, "arg") | dict.fromkeys(self._aux, "aux")
        arrays = {f"{roles[name]}:{name}": values[name].astype(spec.dtype) for name, spec in model.parameters.items()}
        self._recipe.symbol.save(folder / "model-symbol.json")
        save_params(folder / f"model-{self._settings.epochs:04d}.params", arrays)

    def _train(self, batch: Batch) -> None:
        shards = self._shard_batches(batch, Purpose.TRAINING, self.step)
        outputs = self._group.forward_backward(shards, self._scores.wanted)
        total, notes = self._exchange.pull(self._notes(shards, outputs))
        optimizer = self._recipe.optimizer
        if not optimizer._rescale_given:
            optimizer.rescale_grad = 1 / batch.rows
        # Every worker makes the same update, so an optimizer that draws random numbers must draw the same ones.
        with drawing_from(RandomStream(self._settings.seed, Purpose.UPDATE, self.step, seeds_user_code=True)):
            self._updater.update(total)
        self._record(notes)
        self.step += 1
        self._rows_unreported += batch.rows

    def _validate(self, dataset: Dataset) -> dict[str, float]:
        self._scores.reset()
        for number, batch in enumerate(self._batches(dataset, False, epoch=0)):
            shards = self._shard_batches(batch, Purpose.VALIDATION, number)
            outputs = self._group.predict(shards, self._scores.wanted)
            self._record(self._exchange.gather(self._notes(shards, outputs), to_all=False))
        return self._metric_values()

    def _batches(self, dataset: Dataset, shuffle: bool, epoch: int) -> Iterator[Batch]:
        settings, model = self._settings, self._recipe.model

        def checked() -> Iterator[Batch]:
            for batch in dataset.batches(
                settings.batch_size, settings.shards, self._shards, shuffle, settings.seed, epoch
            ):
                # Arrays were checked whole, before the job was accepted.
                if not isinstance(dataset.source, ArraySource):
                    for shard, feeds in batch.feeds.items():
                        model.check_names(feeds)
                        model.check_values(feeds, batch.indices[shard])
                yield batch

        return prefetched(checked())

    def _shard_batches(self, batch: Batch, purpose: Purpose, step: int) -> list[ShardBatch]:
        seed = self._settings.seed
        return [
            ShardBatch(shard, feeds, RandomStream(seed, purpose, step, shard, seeds_user_code=True))
            for shard, feeds in batch.feeds.items()
        ]

    def _notes(self, shards: list[ShardBatch], outputs: list[list[np.ndarray]]) -> list[Note]:
        return [self._scores.note(shard.feeds, arrays) for shard, arrays in zip(shards, outputs)]

    def _record(self, notes: list[list[Note]]) -> None:
        for note in (note for of_worker in notes for note in of_worker):
            self._scores.record(note)
        self.batches_done += 1

    def _metric_values(self) -> dict[str, float]:
        return self._scores.values() if self._exchange.rank == 0 else {}

    def _report_progress(self, epoch: int) -> None:
        now, per_epoch = time.monotonic(), self._recipe.train.steps(self._settings.batch_size)
        steps = per_epoch * self._settings.epochs
        # Reports thin out as a job ages, since every one is stored.
        gap = min(max((now - self._began) / 200, _SHORTEST_REPORT_GAP), _LONGEST_REPORT_GAP)
        if self._exchange.rank == 0 and (now - self._reported >= gap or self.step in (1, steps)):
            speed, rate = self._rows_unreported / (now - self._reported), float(self._recipe.optimizer.learning_rate)
            self._report(
                Progress(epoch + 1, self._settings.epochs, self.step, steps, speed, rate, self._scores.values())
            )
            self._reported, self._rows_unreported = now, 0
