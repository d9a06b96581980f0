"""A model job's loop, run in this process on the current context, as the job's only worker."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import oarlock_mx as mx
from oarlock_engine.exchange import SoloExchange
from oarlock_mx._jobs import arguments
from oarlock_mx._jobs.recipe import Settings
from oarlock_workers.reports import EpochResult, Kernels
from oarlock_workers.training import Trainer, gradient_layout


def fit(symbol, train, batch_size, *, validation=None, optimizer="sgd", optimizer_params=None, metrics=(), **given):
    initializer, params = given.pop("initializer", mx.init.Xavier()), given.pop("params", None)
    exchange = given.pop("exchange", SoloExchange)
    plain = {"epochs": 1, "seed": 0, "workers": 1, "shards": 1, "shuffle": False} | given
    settings = Settings(batch_size=batch_size, **plain)
    recipe = arguments.recipe(symbol, train, validation, settings, optimizer, optimizer_params, initializer, metrics)
    arguments.set_params(recipe, params, True, False)
    recipe.check()
    reports, device = [], mx.current_context()._device
    trainer = Trainer(recipe, device, exchange(device, gradient_layout(recipe)), reports.append)
    trainer.run()
    with tempfile.TemporaryDirectory() as folder:
        trainer.export(Path(folder))
        saved = mx.model.load_params(f"{folder}/model", settings.epochs)
    latest = {type(report): report for report in reports}
    params = {name: array.asnumpy() for group in saved for name, array in group.items()}
    return SimpleNamespace(params=params, kernels=latest[Kernels].nodes, **vars(latest[EpochResult]))
