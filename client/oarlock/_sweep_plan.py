"""What a sweep varies, from the user's values."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oarlock._packing import option
from oarlock_jobs.spec.recipe import require_count
from oarlock_proto.v1 import training_pb2 as pb


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included, for a sweep to search. With `log`, by their logarithms."""

    low: float
    high: float
    _: dataclasses.KW_ONLY
    log: bool = False
    integer: bool = False


class Typed(NamedTuple):
    """A value from a command line. The script gets `text`, so "1e-3" does not become "0.001"."""

    text: str
    plain: Any


def plan(vary: Any, minimize: Any, maximize: Any, stop_early: bool, **counts: int | None) -> pb.SweepPlan:
    if (minimize is None) == (maximize is None) or not isinstance(metric := minimize or maximize, str):
        raise ValueError("Give the name of a figure as either minimize or maximize, such as minimize='loss'.")
    if not isinstance(vary, Mapping) or not all(isinstance(name, str) for name in vary):
        raise TypeError("vary must be a dict of lists and ranges by name, such as {'learning_rate': [0.1, 0.3]}.")
    whole = pb.SweepPlan(metric=metric, maximize=maximize is not None, stop_early=bool(stop_early))
    for name, count in counts.items():
        if count is not None:
            require_count(name, count, least=0 if name == "sweep_seed" else 1)
            setattr(whole, name.removeprefix("sweep_"), int(count))
    whole.varied.extend(_varied(name, values) for name, values in vary.items())
    return whole


def _varied(name: str, values: Any) -> pb.Varied:
    if isinstance(values, Range):
        try:
            return pb.Varied(name=name, range=pb.Range(**dataclasses.asdict(values)))
        except TypeError:
            raise TypeError(f"The range of {name} must go from one number to another: {values}.") from None
    # A set has no order, so the same sweep would differ from run to run.
    if not isinstance(values, list | tuple | range | np.ndarray):
        raise TypeError(f"vary[{name!r}] must be a list of values or an oarlock.Range, not {type(values).__name__}.")
    if isinstance(values, range) and len(values) > 10**6:
        raise ValueError(f"vary[{name!r}] has {len(values)} values. Use oarlock.Range(low, high, integer=True).")
    if len(values) == 0:
        raise ValueError(f"vary[{name!r}] has no values.")
    return pb.Varied(name=name, choices=[_value(name, each) for each in values])


def _value(name: str, value: Any) -> pb.Value:
    if isinstance(value, Typed):
        return pb.Value(text=value.text, plain=option(value.plain))
    plain = _plain(name, value)
    return pb.Value(text=str(plain), plain=option(plain))


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.floating):
        # By its own digits: a float32's 0.1 is not a double's.
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(name, item) for item in value]
    if value is not None and not isinstance(value, int | float | str):
        raise TypeError(f"The values of {name} must be numbers, strings, booleans, None or lists, not {value!r}.")
    return value


def stand_ins(whole: pb.SweepPlan, options: Mapping[str, Any]) -> dict[str, Any]:
    """A model job's options, with a first value where `submit` cannot do without one that is varied."""
    filled = dict(options)
    for varied in whole.varied:
        first = varied.choices[0].plain if varied.choices else pb.Option()
        if varied.name == "batch_size":
            filled.setdefault(
                "batch_size", first.integer if first.integer > 0 else int(min(2**30, max(1, varied.range.low)))
            )
        if varied.name == "optimizer":
            if not isinstance(filled.get("optimizer", ""), str) or not first.text:
                raise ValueError("To vary the optimizer, list built-in ones by name, and use optimizer_params.")
            filled["optimizer"] = first.text
    return filled


def keep_only(rule: pb.Component, written: Iterable[str]) -> None:
    """One optimizer's defaults must not become another's options."""
    for name in set(rule.options) - set(written):
        del rule.options[name]
