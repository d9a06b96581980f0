"""What a script may call in its job: `report` and `epochs`."""

import numbers
import operator
import os
import warnings
from collections.abc import Iterable
from typing import Any

from oarlock_engine.support import figures
from oarlock_jobs.spec.environment import ATTEMPT_VARIABLE


def report(step: int | None = None, *, epoch: int | None = None, **values: Any) -> None:
    """Put these figures on the job's curves. Outside a job, and in any replica but the first, this does nothing.

    A value is a number, or an NDArray or NumPy array, whose mean is taken. Without a `step`, they go at the script's
    latest one. `epoch` is shown in the job's status.
    """
    if not figures.are_wanted():
        return
    read = {}
    for name, value in values.items():
        try:
            read[name] = _number(value)
        except (TypeError, ValueError, OverflowError):
            # Not an error, since a trial run outside a job would not have shown it.
            warnings.warn(f"report() leaves out {name!r}: a {type(value).__name__} is no number.", stacklevel=2)
    figures.tell("figures", read, _count("step", step, figures.LARGEST_STEP), _count("epoch", epoch, 2**31))


def epochs(count: int, *things: Any) -> Iterable[int]:
    """`range(count)`, for a training loop. A restartable job saves `things` and the random streams after each epoch,
    and when it starts again restores them, and skips the finished epochs.

    `things` are whatever the loop changes: blocks, trainers, modules, iterators, arrays, and dicts or objects of yours.
    """
    for thing in things:
        if isinstance(thing, numbers.Number | str):
            raise TypeError(f"epochs() cannot change {thing!r} in place. Keep it in a dict, and pass that.")
    if ATTEMPT_VARIABLE not in os.environ:
        return range(count)
    from oarlock_mx._loops import own_epochs

    return own_epochs(operator.index(count), things)


def _number(value: Any) -> float:
    if isinstance(value, float | int):
        return float(value)
    if isinstance(value, str | bytes):
        raise TypeError
    array = value.asnumpy() if hasattr(value, "asnumpy") else value
    return float(array.astype(float).mean() if hasattr(array, "astype") else array)


def _count(name: str, value: Any, largest: int) -> int | None:
    if value is None:
        return None
    number = value.asscalar() if hasattr(value, "asscalar") else value
    if isinstance(number, int | numbers.Real) and 0 <= float(number) <= largest:
        return int(number)  # type: ignore[arg-type]
    warnings.warn(f"report() leaves out a {name} that is not a number from 0 up.", stacklevel=3)
    return None
