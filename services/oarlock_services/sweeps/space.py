"""The values that a sweep can try."""

import math
import re
from collections.abc import Iterator, Mapping

from oarlock_proto.v1 import training_pb2 as pb

Values = Mapping[str, pb.Value]

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
MOST_TRIALS = 1000
_DEFAULT_TRIALS = 20
_MOST_NAMES = 32
_LONGEST_TEXT = 1000
_LARGEST_END = 2**53
"""A range's ends travel as doubles."""


def completed(plan: pb.SweepPlan, room: int) -> pb.SweepPlan:
    """With its defaults, where there is `room` for so many trials at once. Raises ValueError if it is wrong."""
    names = [varied.name for varied in plan.varied]
    if not 1 <= len(names) <= _MOST_NAMES:
        raise ValueError(f"A sweep varies from 1 to {_MOST_NAMES} names, and this one varies {len(names)}.")
    for varied in plan.varied:
        if not NAME.fullmatch(varied.name):
            raise ValueError(
                f"{varied.name[:80]!r} cannot be varied: a name has at most 64 letters, digits, '_', '.' and '-', "
                "and starts with a letter."
            )
        if names.count(varied.name) > 1:
            raise ValueError(f"{varied.name} is varied twice.")
        _check_range(varied) if varied.HasField("range") else _check_choices(varied)
    if not plan.metric or len(plan.metric) > _LONGEST_TEXT:
        raise ValueError("A sweep needs the name of a figure to minimize or maximize.")
    if plan.stop_after and not plan.stop_early:
        raise ValueError("stop_after says when trials may be stopped early, so it needs stop_early.")
    trials = min(plan.trials or (size(plan) if has_only_lists(plan) else _DEFAULT_TRIALS), size(plan))
    if trials > MOST_TRIALS:
        raise ValueError(f"A sweep has at most {MOST_TRIALS} trials, and this one has {trials}. Set fewer trials.")
    whole = pb.SweepPlan()
    whole.CopyFrom(plan)
    whole.trials, whole.parallel = int(trials), int(min(plan.parallel or max(room, 1), trials))
    return whole


def _check_range(varied: pb.Varied) -> None:
    name, low, high = varied.name, varied.range.low, varied.range.high
    if varied.choices:
        raise ValueError(f"{name} has both a list and a range.")
    if not -_LARGEST_END <= low < high <= _LARGEST_END:
        raise ValueError(f"The range of {name} must go from a number to a higher one, not from {low:g} to {high:g}.")
    if varied.range.log and low <= 0:
        raise ValueError(f"The range of {name} is logarithmic, so it must start above 0, not at {low:g}.")
    if varied.range.integer and not (low.is_integer() and high.is_integer()):
        raise ValueError(f"The range of {name} is of whole numbers, so it cannot go from {low:g} to {high:g}.")


def _check_choices(varied: pb.Varied) -> None:
    if not 1 <= len(varied.choices) <= MOST_TRIALS:
        raise ValueError(f"{varied.name} needs from 1 to {MOST_TRIALS} values, and has {len(varied.choices)}.")
    if any(len(choice.text) > _LONGEST_TEXT for choice in varied.choices):
        raise ValueError(f"A value of {varied.name} has over {_LONGEST_TEXT} characters.")
    if len({choice.text for choice in varied.choices}) < len(varied.choices):
        raise ValueError(f"{varied.name} has the same value twice. To repeat a trial, vary a seed.")


def has_only_lists(plan: pb.SweepPlan) -> bool:
    return all(varied.choices for varied in plan.varied)


def size(plan: pb.SweepPlan) -> float:
    """How many points it has: infinitely many, with a range that is not of whole numbers."""
    if all(varied.choices or varied.range.integer for varied in plan.varied):
        return math.prod(map(_count, plan.varied))
    return math.inf


def _count(varied: pb.Varied) -> int:
    return len(varied.choices) or int(varied.range.high) - int(varied.range.low) + 1


def point(plan: pb.SweepPlan, index: int) -> Values:
    """Of a plan that has an end to its points. The last name changes fastest."""
    values = {}
    for varied in reversed(plan.varied):
        index, at = divmod(index, _count(varied))
        values[varied.name] = varied.choices[at] if varied.choices else in_range(varied, int(varied.range.low) + at)
    return values


def in_range(varied: pb.Varied, number: float) -> pb.Value:
    if varied.range.integer:
        return pb.Value(text=str(int(number)), plain=pb.Option(integer=int(number)))
    # People copy the best values, and more digits would mean nothing.
    if varied.range.low <= (rounded := float(f"{number:.6g}")) <= varied.range.high:
        number = rounded
    return pb.Value(text=repr(number), plain=pb.Option(number=number))


def samples(plan: pb.SweepPlan) -> Iterator[Values]:
    """A few points that between them have every choice, and both ends of every range."""
    lists = {
        varied.name: varied.choices or [in_range(varied, varied.range.low), in_range(varied, varied.range.high)]
        for varied in plan.varied
    }
    for at in range(max(map(len, lists.values()))):
        yield {name: values[min(at, len(values) - 1)] for name, values in lists.items()}


def in_words(plan: pb.SweepPlan, values: Values) -> str:
    return " ".join(f"{varied.name}={values[varied.name].text}" for varied in plan.varied)
