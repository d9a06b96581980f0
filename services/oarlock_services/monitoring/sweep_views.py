"""Sweeps and their trials, as values for JSON."""

import math
from typing import Any

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.job_settings import command_of, named_settings, shortened
from oarlock_services.monitoring.search import state_name

MOST_TRIALS = 200
_LONGEST_VALUE, _LONGEST_DETAIL = 200, 400
_UNDER_WAY = (pb.TRIAL_STATE_QUEUED, pb.TRIAL_STATE_RUNNING)


def summary(sweep: pb.Sweep) -> dict[str, Any]:
    return {
        **{name: getattr(sweep, name) for name in ("id", "name", "owner", "detail", "ended_trials", "is_cancelling")},
        **{name: getattr(sweep, name).seconds for name in ("submitted_at", "ended_at")},
        "state": state_name(sweep.state),
        "metric": shortened(sweep.plan.metric, _LONGEST_VALUE),
        "maximize": sweep.plan.maximize,
        "planned_trials": sweep.plan.trials,
        "varied": [varied.name for varied in sweep.plan.varied],
        "best": _trial(sweep.best, sweep.plan) if sweep.best.number else None,
    }


def with_trials(sweep: pb.Sweep) -> dict[str, Any]:
    """Those under way come first, and then the best. One that was cut short has no score to set against the others."""
    plan = sweep.plan

    def place(trial: pb.Trial) -> tuple[bool, bool, float, int]:
        is_under_way = trial.state in _UNDER_WAY
        is_ranked = not is_under_way and trial.HasField("score") and math.isfinite(trial.score)
        score = (-trial.score if plan.maximize else trial.score) if is_ranked else math.inf
        return not is_under_way, trial.state != pb.TRIAL_STATE_SUCCEEDED, score, trial.number

    return summary(sweep) | {
        "command": command_of(sweep.job),
        "settings": named_settings(sweep.job),
        "ranges": [_range(varied) for varied in plan.varied],
        "parallel": plan.parallel,
        "stop_early": plan.stop_early,
        "made_trials": len(sweep.trials),
        "trials": [_trial(trial, plan) for trial in sorted(sweep.trials, key=place)[:MOST_TRIALS]],
    }


def _trial(trial: pb.Trial, plan: pb.SweepPlan) -> dict[str, Any]:
    return {
        "number": trial.number,
        "job_id": trial.job_id,
        "state": pb.TrialState.Name(trial.state).removeprefix("TRIAL_STATE_").lower(),
        "detail": shortened(trial.detail, _LONGEST_DETAIL),
        "values": [shortened(trial.values[varied.name].text, _LONGEST_VALUE) for varied in plan.varied],
        # As text, since JSON has no NaN.
        "score": f"{trial.score:.6g}" if trial.HasField("score") else "",
    }


def _range(varied: pb.Varied) -> str:
    if varied.choices:
        return shortened(", ".join(choice.text for choice in varied.choices), _LONGEST_DETAIL)
    kinds = ["whole numbers"] * varied.range.integer + ["log scale"] * varied.range.log
    return ", ".join([f"{varied.range.low:.12g} to {varied.range.high:.12g}", *kinds])
