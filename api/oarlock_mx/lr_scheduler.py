"""Learning-rate schedules, and the rule that decides between a schedule's rate and its optimizer's."""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

from oarlock_mx._default_rates import TakesRate
from oarlock_mx._registry import Registry

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]

_COPIES = ("warmup_final_lr", "base_lr_orig")
"""They begin as `base_lr`, and MXNet never changes them."""
_logger = logging.getLogger(__name__)


class LRScheduler(TakesRate):
    """The learning rate as a function of the number of updates. Subclasses define `__call__`.

    During the first `warmup_steps` updates the rate is `warmup_begin_lr` ("constant"), or climbs from there to
    `base_lr` ("linear"). An optimizer that is given a `learning_rate` stores it in `base_lr`.
    """

    _RATE_OPTION = "base_lr"
    _unwritten: tuple[str, ...] = ()
    """The rates that the program has left to a default."""
    _has_begun = False

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps cannot be negative, and it is {warmup_steps}.")
        if warmup_begin_lr > base_lr:
            raise ValueError(f"A warm-up cannot start at warmup_begin_lr={warmup_begin_lr}, above base_lr={base_lr}.")
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"There is no warmup_mode {warmup_mode!r}; use 'linear' or 'constant'.")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_mode = warmup_mode

    def __call__(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update).")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "base_lr" or name in _COPIES:
            self._unwritten = tuple(
                sorted({*self._unwritten} - {name} | ({name} if self._is_default(value) else set()))
            )
        super().__setattr__(name, value)

    def get_warmup_lr(self, num_update: int) -> float:
        if num_update >= self.warmup_steps:
            raise ValueError(f"Update {num_update} is past the warm-up, which has {self.warmup_steps} steps.")
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + progress * (self.warmup_final_lr - self.warmup_begin_lr)

    def _move(self, name: str, rate: float) -> None:
        """Change a rate, without it counting as one that the program wrote."""
        super().__setattr__(name, rate)

    def _begin(self, follows: bool) -> None:
        """Start a run. With `follows`, the copies that were left to a default take `base_lr`."""
        self._has_begun = True
        for name in _COPIES:
            if follows and name in self._unwritten:
                self._move(name, self.base_lr)

    def _was_given_a_rate(self) -> bool:
        """Whether the program has set `base_lr` before any run."""
        return not self._has_begun and "base_lr" not in self._unwritten


class _Decay(LRScheduler):
    """A warm-up, and then a falling rate. As under MXNet, `base_lr` holds the latest rate after the warm-up."""

    def __call__(self, num_update: int) -> float:
        self._upgrade()
        if not self._has_begun:
            before = _rates(self)
            self._begin(follows=self._was_given_a_rate())
            _log_differences(self, _rates(self), before)
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._decayed(num_update)

    def get_warmup_lr(self, num_update: int) -> float:
        self._upgrade()
        return super().get_warmup_lr(num_update)

    def _decayed(self, num_update: int) -> float:
        raise NotImplementedError

    def _upgrade(self) -> bool:
        """Stored schedules with a `_constructed_lr` never lowered `base_lr`, and their untouched copies followed it."""
        if (constructed := vars(self).pop("_constructed_lr", None)) is None:
            return False
        for name in _COPIES:
            if getattr(self, name, None) == constructed:
                self._move(name, self.base_lr)
        self._has_begun = True
        return True


class _Stepped(_Decay):
    """Lowers `base_lr` as its updates pass. Asked for an earlier update, it goes back and lowers it again."""

    count = cur_step_ind = 0
    _origin: tuple[float, int, int] | None = None
    """`base_lr`, `count` and `cur_step_ind`, when the first was last set from outside."""
    _latest_lr: float | None = None

    def _decayed(self, num_update: int) -> float:
        if self.base_lr != self._latest_lr:
            self._origin = self.base_lr, self.count, self.cur_step_ind
        elif num_update <= self.count:
            self._go_back()
        self._latest_lr = self._advanced(num_update)
        self._move("base_lr", self._latest_lr)
        return self.base_lr

    def _advanced(self, num_update: int) -> float:
        """Count the drops that are due, and give the rate after them."""
        raise NotImplementedError

    def _go_back(self) -> None:
        assert self._origin is not None
        self._latest_lr, self.count, self.cur_step_ind = self._origin
        self._move("base_lr", self._latest_lr)

    def _begin(self, follows: bool) -> None:
        if self.base_lr == self._latest_lr:
            self._go_back()
        super()._begin(follows)

    def _forget_drops(self) -> None:
        # A subclass that steps through the schedule itself keeps its counts.
        if self._origin is not None:
            self.count = self.cur_step_ind = 0
            self._origin = self._latest_lr = None

    def _upgrade(self) -> bool:
        if upgraded := super()._upgrade():
            self._forget_drops()
        return upgraded


class FactorScheduler(_Stepped):
    """`base_lr`, multiplied by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if step < 1:
            raise ValueError(f"step counts updates and must be at least 1, not {step}.")
        self.step = step
        self.factor = _checked_factor(factor)
        self.stop_factor_lr = stop_factor_lr

    def _advanced(self, num_update: int) -> float:
        drops = math.ceil((num_update - self.count) / self.step) - 1
        if drops <= 0:
            return self.base_lr
        self.count += drops * self.step
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr)


class MultiFactorScheduler(_Stepped):
    """`base_lr`, multiplied by `factor` after each of the updates listed in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if isinstance(step, str) or not hasattr(step, "__iter__"):
            raise TypeError(f"step must be a list of update numbers, not {step!r}. FactorScheduler takes a period.")
        self.step = list(step)
        if min(self.step, default=1) < 1 or any(later <= earlier for earlier, later in itertools.pairwise(self.step)):
            raise ValueError(f"step must list rising update numbers, from 1 up, not {self.step}.")
        self.factor = _checked_factor(factor)

    def _advanced(self, num_update: int) -> float:
        passed = [boundary for boundary in self.step[self.cur_step_ind :] if num_update > boundary]
        self.count = max(passed, default=self.count)
        self.cur_step_ind += len(passed)
        return self.base_lr * self.factor ** len(passed)


class _Annealing(_Decay):
    """A curve from `base_lr_orig` at the end of the warm-up to `final_lr` at `max_update`.

    Setting `base_lr` during a run has an effect only after that, as under MXNet.
    """

    _has_ended = False

    def __init__(self, max_update: int, base_lr: float, final_lr: float, *warmup: Any) -> None:
        super().__init__(base_lr, *warmup)
        if max_update < 1:
            raise ValueError(f"max_update counts updates and must be at least 1, not {max_update}.")
        self.base_lr_orig = base_lr
        self.max_update = max_update
        self.final_lr = final_lr
        self.max_steps = max_update - self.warmup_steps

    def _decayed(self, num_update: int) -> float:
        if num_update < self.max_update:
            progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
            self._move("base_lr", self.final_lr + self._height(progress) * (self.base_lr_orig - self.final_lr))
        elif num_update == self.max_update or not self._has_ended:
            self._move("base_lr", self.final_lr)
        self._has_ended = num_update >= self.max_update
        return self.base_lr

    def _begin(self, follows: bool) -> None:
        self._has_ended = False
        super()._begin(follows)

    def _upgrade(self) -> bool:
        if upgraded := super()._upgrade():
            self._has_ended = False
        return upgraded

    def _height(self, progress: float) -> float:
        """The curve, which falls from 1 to 0 as `progress` goes from 0 to 1."""
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """From `base_lr` to `final_lr` at `max_update`, along `(1 - progress) ** pwr`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _height(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    """From `base_lr` to `final_lr` at `max_update`, along half a cosine wave."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)

    def _height(self, progress: float) -> float:
        return math.cos(progress * math.pi / 2) ** 2


def _settle_rate(schedule: Any, rate: float | None, is_written: bool, overwrites: bool) -> None:
    """Give a schedule its optimizer's `rate`, or not: a written rate beats a default, and else MXNet's choice holds.

    That choice is to put the rate in `base_lr` and nowhere else, or, unless the optimizer `overwrites`, to ignore it.
    """
    is_ours = isinstance(schedule, LRScheduler)
    if isinstance(schedule, _Decay):
        schedule._upgrade()
    has_own = hasattr(schedule, "base_lr") and "base_lr" not in getattr(schedule, "_unwritten", ())
    takes = rate is not None and (overwrites if is_written == has_own else is_written)
    mxnets = _rates(schedule)
    if rate is not None and overwrites and not isinstance(schedule, _Annealing):
        mxnets["base_lr"] = rate
    follows = is_ours and hasattr(schedule, "base_lr") and schedule._was_given_a_rate()
    if takes:
        if isinstance(schedule, _Stepped):
            schedule._forget_drops()
        if is_ours and not is_written:
            schedule._move("base_lr", rate)
        else:
            schedule.base_lr = rate
    ours = _rates(schedule)
    if is_ours:
        schedule._begin(follows=follows or (takes and is_written))
        ours |= {name: getattr(schedule, name) for name in _COPIES if name in ours}
    _log_differences(schedule, ours, mxnets)


def _rates(schedule: Any) -> dict[str, float]:
    """The attributes that its rates are computed from."""
    warms_up = getattr(schedule, "warmup_steps", 0) and getattr(schedule, "warmup_mode", None) == "linear"
    names = ["base_lr_orig" if isinstance(schedule, _Annealing) else "base_lr", *["warmup_final_lr"] * bool(warms_up)]
    return {name: getattr(schedule, name) for name in names if hasattr(schedule, name)}


def _log_differences(schedule: Any, ours: dict[str, float], mxnets: dict[str, float]) -> None:
    if name := next((name for name in mxnets if ours[name] != mxnets[name]), None):
        _logger.warning(
            "%s %s the learning rate %s, which the program wrote. MXNet would use the default %s.",
            type(schedule).__name__,
            "warms up to" if name == "warmup_final_lr" else "starts from",
            ours[name],
            mxnets[name],
        )


def _checked_factor(factor: float) -> float:
    if not 0 <= factor <= 1:
        raise ValueError(f"factor must be between 0 and 1, not {factor}.")
    return factor


_registry = Registry("scheduler", LRScheduler)
for _scheduler in (FactorScheduler, MultiFactorScheduler, PolyScheduler, CosineScheduler):
    _registry.register(_scheduler)
_create = _registry.create
