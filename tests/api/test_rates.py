"""A rate that the program wrote beats any default. `tests/oracle` has the cases where MXNet's choice holds."""

import functools
import pickle

import pytest

import oarlock_mx as mx
from oarlock_jobs.spec.arguments import describe_optimizer
from oarlock_jobs.spec.described import describe
from oarlock_mx.lr_scheduler import CosineScheduler, FactorScheduler, LRScheduler, MultiFactorScheduler, PolyScheduler
from tests.api.test_optimizer import BUILT_IN

SCHEDULES = [
    functools.partial(kind, *arguments, warmup_steps=warmup)
    for kind, *arguments in (
        (FactorScheduler, 4, 0.5),
        (MultiFactorScheduler, [5, 9], 0.5),
        (PolyScheduler, 12),
        (CosineScheduler, 12),
    )
    for warmup in (0, 3)
]


class OwnOptimizer(mx.optimizer.Optimizer):
    def __init__(self, learning_rate=0.004, **options):
        super().__init__(learning_rate=learning_rate, **options)


class OwnSchedule(LRScheduler):
    def __init__(self, base_lr=0.1):
        super().__init__()
        self.base_lr = base_lr

    def __call__(self, num_update):
        return self.base_lr


def rates(schedule):
    return list(map(schedule, range(1, 15)))


@pytest.mark.parametrize("kind", [*(getattr(mx.optimizer, name) for name in BUILT_IN), OwnOptimizer])
@pytest.mark.parametrize("rate", [0.3, 0.01, 0.001, 0.004, 0.1])
def test_the_only_written_rate_holds_even_if_it_equals_a_default(kind, rate):
    for build in [*SCHEDULES, OwnSchedule]:
        expected, assigned = rates(build(base_lr=rate)), build()
        assert rates(kind(lr_scheduler=build(base_lr=rate)).lr_scheduler) == expected
        assert rates(kind(learning_rate=rate, lr_scheduler=build()).lr_scheduler) == expected
        if build is not OwnSchedule:
            assigned.base_lr = rate
            assert rates(kind(lr_scheduler=assigned).lr_scheduler) == expected


def test_a_schedule_that_is_attached_later_follows_the_rule():
    optimizer = mx.optimizer.SGD(learning_rate=0.2)
    optimizer.lr_scheduler = CosineScheduler(12)
    assert optimizer.learning_rate == 0.2
    optimizer.lr_scheduler = FactorScheduler(12, base_lr=0.3)
    assert optimizer.learning_rate == 0.3


@pytest.mark.parametrize("build", SCHEDULES)
def test_a_schedule_serves_one_rate_after_another(build):
    schedule = pickle.loads(pickle.dumps(build()))
    for rate in (0.3, 0.2):
        assert rates(mx.optimizer.SGD(learning_rate=rate, lr_scheduler=schedule).lr_scheduler) == rates(
            build(base_lr=rate)
        )


@pytest.mark.parametrize("name", ["sgd", "adam", "ftrl"])
@pytest.mark.parametrize("own", [{}, {"learning_rate": 0.2}])
@pytest.mark.parametrize("base", [{}, {"base_lr": 0.5}])
def test_a_job_has_the_rates_of_the_optimizer_that_was_submitted(name, own, base, caplog):
    for build in SCHEDULES:
        optimizer = mx.optimizer.create(name, lr_scheduler=build(**base), **own)
        caplog.clear()
        described = describe(optimizer.lr_scheduler)
        sent = (
            mx.lr_scheduler._create(list(described))
            if described
            else pickle.loads(pickle.dumps(optimizer.lr_scheduler))
        )
        arrived = mx.optimizer.create(describe_optimizer(optimizer), lr_scheduler=sent)
        assert rates(arrived.lr_scheduler) == rates(optimizer.lr_scheduler)
        assert not caplog.records
