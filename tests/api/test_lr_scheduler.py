import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock_mx.lr_scheduler import CosineScheduler, FactorScheduler, LRScheduler, MultiFactorScheduler, PolyScheduler

each_schedule = pytest.mark.parametrize(
    "build",
    [
        functools.partial(FactorScheduler, 4, 0.5, warmup_steps=3),
        functools.partial(MultiFactorScheduler, [5, 9], 0.5, warmup_steps=3),
        functools.partial(PolyScheduler, 12, warmup_steps=3),
        functools.partial(CosineScheduler, 12, warmup_steps=3),
    ],
    ids=lambda build: build.func.__name__,
)


@each_schedule
@given(st.lists(st.integers(0, 30), min_size=1))
def test_a_rate_does_not_depend_on_earlier_calls(build, updates):
    used = build()
    assert [used(update) for update in updates] == [build()(update) for update in updates]


@each_schedule
def test_setting_base_lr_later_is_the_same_as_passing_it(build):
    late = build()
    late.base_lr = 0.7
    assert list(map(late, range(15))) == list(map(build(base_lr=0.7), range(15)))


def test_rates_set_by_hand_win_over_base_lr():
    scheduler = PolyScheduler(6, pwr=1, warmup_steps=2)
    scheduler.base_lr, scheduler.warmup_final_lr, scheduler.base_lr_orig = 9.0, 1.0, 2.0
    assert list(map(scheduler, range(7))) == [0, 0.5, 2, 1.5, 1, 0.5, 0]


def test_the_rate_drops_after_a_listed_update_not_at_it():
    assert list(map(MultiFactorScheduler((2, 3), 0.5, base_lr=1), range(1, 5))) == [1, 1, 0.5, 0.25]


def test_a_run_shorter_than_its_warmup_ends_at_final_lr():
    assert list(map(CosineScheduler(2, 1, final_lr=0.1, warmup_steps=2), range(4))) == [0, 0.5, 0.1, 0.1]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: FactorScheduler(0), "step .* not 0"),
        (lambda: FactorScheduler(1, 1.5), "factor .* not 1.5"),
        (lambda: MultiFactorScheduler([3, 3]), r"rising .* \[3, 3\]"),
        (lambda: MultiFactorScheduler(3), "list"),
        (lambda: PolyScheduler(0), "max_update"),
        (lambda: LRScheduler(warmup_steps=-1), "warmup_steps"),
        (lambda: LRScheduler(warmup_mode="cubic"), "'cubic'"),
        (lambda: LRScheduler(0.1, warmup_begin_lr=0.2), "warmup_begin_lr=0.2"),
        (lambda: LRScheduler(warmup_steps=2).get_warmup_lr(2), "past the warm-up"),
    ],
)
def test_bad_settings_are_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
