import pytest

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
