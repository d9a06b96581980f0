"""A model job's loop, run in this process on the current context, as the job's only worker.

`keep` is a folder to copy its last checkpoint to, and `start` one to go on from. With `pause_after_first`, it is asked
to pause once it has made one step, and so makes two.
"""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import oarlock_mx as mx
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_jobs.spec import arguments
from oarlock_jobs.spec.recipe import Settings
from oarlock_jobs.training.checkpoint import Checkpoint
from oarlock_jobs.training.checkpoint_store import CheckpointStore
from oarlock_jobs.training.reports import EpochReport, Kernels, ProgressReport
from oarlock_jobs.training.trainer import TrainingLoop, gradient_layout


def fit(symbol, train, batch_size, *, validation=None, optimizer="sgd", optimizer_params=None, metrics=(), **given):
    initializer, params = given.pop("initializer", mx.init.Xavier()), given.pop("params", None)
    exchange = given.pop("exchange", SoloExchange)
    start, keep, pause_after_first = (given.pop(name, None) for name in ("start", "keep", "pause_after_first"))
    plain = {"epochs": 1, "seed": 0, "workers": 1, "shards": 1, "shuffle": False} | given
    settings = Settings(batch_size=batch_size, **plain)
    recipe = arguments.recipe(symbol, train, validation, settings, optimizer, optimizer_params, initializer, metrics)
    arguments.set_params(recipe, params, True, False)
    recipe.check()
    reports, device = [], mx.current_context()._device
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = CheckpointStore(Path(folder))
        saved_before = Checkpoint.read(start, recipe) if start else None

        def report(made):
            reports.append(made)
            if isinstance(made, ProgressReport) and pause_after_first:
                checkpoints.pause.set()

        TrainingLoop(
            recipe, device, exchange(device, gradient_layout(recipe)), report, checkpoints, Path(folder), saved_before
        ).run()
        position = checkpoints.claim()
        saved = mx.model.load_params(f"{checkpoints.claimed}/model", position.epochs_done)
        if keep:
            shutil.copytree(checkpoints.claimed, keep)
    latest = {type(report): report for report in reports}
    params = {name: array.asnumpy() for group in saved for name, array in group.items()}
    epoch = vars(latest[EpochReport]) if EpochReport in latest else {}
    kernels, progress = (
        latest.get(Kernels, Kernels({})).nodes,
        [each for each in reports if isinstance(each, ProgressReport)],
    )
    return SimpleNamespace(params=params, kernels=kernels, progress=progress, step=position.step, **epoch)
