import json

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.spec.described import _BUILT_IN, describe
from oarlock_mx import init, lr_scheduler, metric

METRICS = [
    metric.Accuracy(2, "pixels", ("out",), ["label"]),
    metric.TopKAccuracy(np.int64(5)),
    metric.F1(average="macro"),
    metric.MCC(),
    metric.Perplexity(0, axis=1),
    metric.CrossEntropy(1e-3),
    metric.NegativeLogLikelihood(),
    metric.MAE(),
    metric.MSE(),
    metric.RMSE(),
    metric.PearsonCorrelation(),
    metric.Loss("total"),
    metric.Torch(),
    metric.Caffe(),
]
INITIALIZERS = [
    init.Zero(),
    init.FusedRNN(None, 4, 1, "lstm"),
    init.One(),
    init.Constant(np.float32(0.5)),
    init.Uniform(1),
    init.Normal(2),
    init.Orthogonal(1, "normal"),
    init.Xavier("gaussian", "in", 2),
    init.MSRAPrelu("out", 0.1),
    init.Bilinear(),
    init.LSTMBias(2),
]
SCHEDULERS = [
    lr_scheduler.FactorScheduler(3, 0.5, 1e-3, 0.2, 2, 0.1, "constant"),
    lr_scheduler.MultiFactorScheduler(np.array([2, 4]), 0.1),
    lr_scheduler.PolyScheduler(10, 0.5, 3, 0.1, 2),
    lr_scheduler.CosineScheduler(10),
]


def rebuilt(create, original):
    name, options = json.loads(json.dumps(describe(original)))
    return create(name, **options)


def changed(obj, **attributes):
    vars(obj).update(attributes)
    return obj


def test_the_cases_cover_every_built_in():
    assert set(map(type, METRICS + INITIALIZERS + SCHEDULERS)) == _BUILT_IN


@pytest.mark.parametrize(
    ("create", "originals"), [(metric.create, METRICS), (init.create, INITIALIZERS), (lr_scheduler._create, SCHEDULERS)]
)
def test_a_description_rebuilds_an_equal(create, originals):
    for original in originals:
        copy = rebuilt(create, original)
        assert type(copy) is type(original)
        np.testing.assert_equal(*({**vars(each), "_unwritten": ()} for each in (copy, original)))


def test_a_scheduler_is_described_with_the_rate_that_an_optimizer_gave_it():
    original = mx.optimizer.SGD(learning_rate=0.5, lr_scheduler=lr_scheduler.CosineScheduler(10, warmup_steps=3))
    original = original.lr_scheduler
    assert list(map(rebuilt(lr_scheduler._create, original), range(12))) == list(map(original, range(12)))


def test_describing_a_used_metric_keeps_its_totals():
    used = metric.RMSE()
    used.update([np.zeros(1)], [np.ones(1)])
    assert describe(used) == ("rmse", {"name": "rmse", "output_names": None, "label_names": None})
    assert used.get() == ("rmse", 1)


@pytest.mark.parametrize(
    "obj",
    [
        type("Accuracy", (metric.Accuracy,), {})(),
        metric.create(["acc"]),
        metric.np(lambda label, pred: 0),
        metric.EvalMetric("base"),
        init.Mixed([".*"], [init.One()]),
        init.Load({}),
        init.Constant([1, 2]),
        init.Constant(mx.nd.array([1])),
        lr_scheduler.LRScheduler(),
        changed(lr_scheduler.PolyScheduler(10, warmup_steps=2), base_lr_orig=3),
        changed(init.MSRAPrelu(), magnitude=9),
        changed(metric.Accuracy(), update=print),
        init.One().set_verbosity(True),
        "accuracy",
    ],
    ids=lambda obj: type(obj).__name__,
)
def test_what_options_cannot_rebuild_is_not_described(obj):
    assert describe(obj) is None
