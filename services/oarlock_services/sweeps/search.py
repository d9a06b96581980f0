"""The next trial's values. They follow from the plan and the trials so far, so a restart changes nothing."""

import collections
import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.sweeps import space
from oarlock_services.sweeps.space import Values

_DRAWS = 5
"""Before a search that keeps choosing points that it has tried is given another."""
_FEWEST_RANDOM, _MOST_RANDOM = 4, 10


def next_values(plan: pb.SweepPlan, trials: Sequence[pb.Trial]) -> Values:
    size, tried = space.size(plan), {_key(trial.values) for trial in trials}
    if space.has_only_lists(plan) and plan.trials == size:
        return _least_tried(plan, trials, tried)
    chance = random.Random(f"{plan.seed} {len(trials)}")
    study, distributions = _study(plan, trials, chance.getrandbits(32))
    for _ in range(_DRAWS):
        drawn = study.ask(distributions).params
        values = {
            each.name: each.choices[drawn[each.name]] if each.choices else space.in_range(each, drawn[each.name])
            for each in plan.varied
        }
        if _key(values) not in tried:
            return values
    if size == math.inf:
        return values
    points = (space.point(plan, index) for index in itertools.count(chance.randrange(int(size))))
    return next(each for each in points if _key(each) not in tried)


def _key(values: Values) -> frozenset[tuple[str, str]]:
    return frozenset((name, value.text) for name, value in values.items())


def _least_tried(plan: pb.SweepPlan, trials: Sequence[pb.Trial], tried: set[frozenset[tuple[str, str]]]) -> Values:
    """So that one bad value cannot fail all of a grid's first trials, and with them the sweep."""
    uses = collections.Counter(itertools.chain.from_iterable(tried))
    grid = itertools.product(*([(each.name, choice.text) for choice in each.choices] for each in plan.varied))
    left = [(sum(map(uses.__getitem__, key)), at) for at, key in enumerate(grid) if frozenset(key) not in tried]
    states = {trial.state for trial in trials}
    # Lists tend to be sorted, so what is far from the failures is at the other end.
    if pb.TRIAL_STATE_FAILED in states and pb.TRIAL_STATE_SUCCEEDED not in states:
        left.reverse()
    return space.point(plan, min(left, key=lambda pair: pair[0])[1])


def _study(plan: pb.SweepPlan, trials: Sequence[pb.Trial], seed: int) -> tuple[Any, dict[str, Any]]:
    """In memory, and rebuilt for each trial: the job store is the one record."""
    # Late, since it is slow to import, and most servers never search a range.
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions: dict[str, BaseDistribution] = {}
    for each in plan.varied:
        low, high, log = each.range.low, each.range.high, each.range.log
        if each.choices:
            distributions[each.name] = CategoricalDistribution(range(len(each.choices)))
        elif each.range.integer:
            distributions[each.name] = IntDistribution(int(low), int(high), log=log)
        else:
            distributions[each.name] = FloatDistribution(low, high, log=log)
    at_random = min(max(plan.trials // 3, _FEWEST_RANDOM), _MOST_RANDOM)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random, constant_liar=True)
    study = optuna.create_study(sampler=sampler, direction="maximize" if plan.maximize else "minimize")
    # Optuna passes over failed trials, and would go on drawing where training diverges. So they count as the worst.
    worst = -math.inf if plan.maximize else math.inf
    for trial in trials:
        if trial.state == pb.TRIAL_STATE_CANCELLED:
            continue
        has_ended = trial.state not in (pb.TRIAL_STATE_QUEUED, pb.TRIAL_STATE_RUNNING)
        counts = trial.state != pb.TRIAL_STATE_FAILED and math.isfinite(trial.score)
        told = optuna.trial.create_trial(
            state=TrialState.COMPLETE if has_ended else TrialState.RUNNING,
            value=(trial.score if counts else worst) if has_ended else None,
            params={each.name: _parameter(each, trial.values[each.name]) for each in plan.varied},
            distributions=distributions,
        )
        study.add_trial(told)
    return study, distributions


def _parameter(varied: pb.Varied, value: pb.Value) -> float:
    if varied.choices:
        return [choice.text for choice in varied.choices].index(value.text)
    return value.plain.integer if varied.range.integer else value.plain.number
