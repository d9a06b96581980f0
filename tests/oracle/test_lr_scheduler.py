import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

WARMUPS = [
    {},
    {"warmup_steps": 4},
    {"warmup_steps": 4, "warmup_begin_lr": 0.05},
    {"warmup_steps": 3, "warmup_begin_lr": 0.05, "warmup_mode": "constant"},
]
STEPPED = [
    ("FactorScheduler", {"step": 3, "factor": 0.5}),
    ("FactorScheduler", {"step": 1, "factor": 0.5, "stop_factor_lr": 0.02}),
    ("FactorScheduler", {"step": 2.5, "factor": 0.5, "stop_factor_lr": 0.9}),
    ("MultiFactorScheduler", {"step": [2, 7, 8], "factor": 0.1}),
]
SMOOTH = [
    ("PolyScheduler", {"max_update": 12}),
    ("PolyScheduler", {"max_update": 12, "pwr": 1, "final_lr": 0.1}),
    ("CosineScheduler", {"max_update": 12, "final_lr": 0.1}),
]


def rates(mx, name, options, later_base_lr=None):
    scheduler = getattr(mx.lr_scheduler, name)(**options)
    if later_base_lr:
        scheduler.base_lr = later_base_lr
    return [float(scheduler(update)) for update in range(16)]


@pytest.mark.parametrize("warmup", WARMUPS, ids=str)
@pytest.mark.parametrize(("name", "options"), STEPPED + SMOOTH, ids=str)
def test_rates(agree, name, options, warmup):
    agree(rates, name, {"base_lr": 0.4, **options, **warmup}, tolerance=1e-12)


@pytest.mark.parametrize(("name", "options"), STEPPED, ids=str)
def test_rates_after_an_optimizer_sets_base_lr(agree, name, options):
    agree(rates, name, options, 2.0, tolerance=1e-12)


@pytest.mark.parametrize(("name", "options"), STEPPED + SMOOTH, ids=str)
def test_every_attribute_is_there(mxnet, agree, name, options):
    def attributes(mx, name, options, wanted=None):
        scheduler = getattr(mx.lr_scheduler, name)(warmup_steps=2, **options)
        return {key: getattr(scheduler, key) for key in wanted or vars(scheduler)}

    agree(attributes, name, options, list(mxnet(attributes, name, options)))


def test_a_subclass_that_keeps_its_rate_in_base_lr(agree):
    def run(mx):
        class Halving(mx.lr_scheduler.LRScheduler):
            def __call__(self, num_update):
                self.base_lr = self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self.base_lr / 2
                return self.base_lr

        return list(map(Halving(base_lr=1.0, warmup_steps=4), range(8)))

    agree(run)


def optimizers_rates(mx, optimizer, own, name, options, change=None):
    schedule = getattr(mx.lr_scheduler, name)(**options)
    optimizer, rates = mx.optimizer.create(optimizer, lr_scheduler=schedule, **own), []
    for optimizer.num_update in range(1, 17):
        if change and change[0] == optimizer.num_update:
            schedule.base_lr = schedule.base_lr * change[1] + change[2]
        rates.append(float(optimizer.learning_rate))
    return rates


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamax", "ftrl", "signum"])
@pytest.mark.parametrize("own", [{}, {"learning_rate": 0.2}], ids=str)
@pytest.mark.parametrize("base", [{}, {"base_lr": 0.4}], ids=str)
def test_only_a_lone_written_rate_differs_from_mxnet_and_then_both_are_logged(mxnet, caplog, optimizer, own, base):
    for name, options in STEPPED + SMOOTH:
        for warmup in ({}, {"warmup_steps": 4}, {"warmup_steps": 3, "warmup_mode": "constant"}):
            caplog.clear()
            case = optimizer, own, name, options | base | warmup
            differs = optimizers_rates(mx, *case) != pytest.approx(mxnet(optimizers_rates, *case), abs=1e-12)
            assert not differs or bool(own) != bool(base)
            # A floor above both rates can hide their difference.
            assert len(caplog.records) == differs or (len(caplog.records), options.get("stop_factor_lr")) == (1, 0.9)
            assert not differs or str({**own, **base}.popitem()[1]) in caplog.text


@pytest.mark.parametrize(("name", "options"), STEPPED + SMOOTH, ids=str)
def test_setting_base_lr_during_a_run(agree, name, options):
    for update in (1, 2, 4, 5, 8, 12, 14):
        for change in ((update, 0.5, 0), (update, 0, 0.07)):
            settings = {"base_lr": 0.4, "warmup_steps": 3, **options}
            agree(optimizers_rates, "sgd", {}, name, settings, change, tolerance=1e-12)


def with_wrapped_schedule(mx, states):
    import sys

    class Wrapper(mx.lr_scheduler.LRScheduler):
        def __call__(self, num_update):
            return self.inner(num_update)

    Wrapper.__module__, Wrapper.__qualname__, sys.modules["__main__"].Wrapper = "__main__", "Wrapper", Wrapper
    schedule = Wrapper()
    schedule.inner = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.8)
    updater, weight = mx.optimizer.get_updater(mx.optimizer.SGD(lr_scheduler=schedule)), mx.nd.zeros(1)
    if states:
        updater.set_states(states)
    for _ in range(3):
        updater(0, mx.nd.ones(1), weight)
    updater.optimizer.lr_scheduler.inner.base_lr *= 0.1
    return weight.asnumpy(), updater.get_states(dump_optimizer=True)


def test_a_schedule_goes_on_from_mxnets_states(mxnet):
    states = mxnet(with_wrapped_schedule, None)[1]
    assert_close(with_wrapped_schedule(mx, states)[0], mxnet(with_wrapped_schedule, states)[0])
