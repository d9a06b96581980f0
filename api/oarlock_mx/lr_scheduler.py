"""Learning-rate schedules. Calling a built-in one changes nothing, so a resumed run gets an unbroken run's rates."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock_mx._registry import Registry

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


class LRScheduler:
    """The learning rate as a function of the number of updates. Subclasses define `__call__`.

    During the first `warmup_steps` updates the rate is `warmup_begin_lr` ("constant"), or climbs from there to
    `base_lr` ("linear"). An optimizer that is given a `learning_rate` stores it in `base_lr`.
    """

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps cannot be negative, and it is {warmup_steps}.")
        if warmup_begin_lr > base_lr:
            raise ValueError(f"A warm-up cannot start at warmup_begin_lr={warmup_begin_lr}, above base_lr={base_lr}.")
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"There is no warmup_mode {warmup_mode!r}; use 'linear' or 'constant'.")
        self.base_lr = self.warmup_final_lr = self._constructed_lr = base_lr
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_mode = warmup_mode

    def __call__(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update).")

    def get_warmup_lr(self, num_update: int) -> float:
        if num_update >= self.warmup_steps:
            raise ValueError(f"Update {num_update} is past the warm-up, which has {self.warmup_steps} steps.")
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + progress * (self._resolved(self.warmup_final_lr) - self.warmup_begin_lr)

    def _resolved(self, copied_lr: float) -> float:
        """The rate for which an attribute stands that began as a copy of `base_lr`."""
        # Users' schedulers commonly keep the current rate in base_lr, so for them the copy is the truth.
        return copied_lr


class _Decay(LRScheduler):
    """A warm-up, and then a falling rate."""

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._decayed(num_update)

    def _decayed(self, num_update: int) -> float:
        raise NotImplementedError

    def _resolved(self, copied_lr: float) -> float:
        # An untouched copy follows base_lr, or the optimizer's learning_rate would have no effect on it.
        return self.base_lr if copied_lr == self._constructed_lr else copied_lr


class FactorScheduler(_Decay):
    """`base_lr`, multiplied by `factor` after every `step` updates, down to `stop_factor_lr`."""

    count = 0  # For subclasses that step through the schedule themselves.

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

    def _decayed(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops > 0 else self.base_lr


class MultiFactorScheduler(_Decay):
    """`base_lr`, multiplied by `factor` after each of the updates listed in `step`."""

    count = cur_step_ind = 0  # For subclasses that step through the schedule themselves.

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

    def _decayed(self, num_update: int) -> float:
        return self.base_lr * self.factor ** sum(1 for boundary in self.step if num_update > boundary)


class _Annealing(_Decay):
    """A curve from `base_lr` at the end of the warm-up to `final_lr` at `max_update`, where it stays."""

    def __init__(self, max_update: int, base_lr: float, final_lr: float, *warmup: Any) -> None:
        super().__init__(base_lr, *warmup)
        if max_update < 1:
            raise ValueError(f"max_update counts updates and must be at least 1, not {max_update}.")
        self.base_lr_orig = base_lr
        self.max_update = max_update
        self.final_lr = final_lr
        self.max_steps = max_update - self.warmup_steps

    def _decayed(self, num_update: int) -> float:
        if num_update >= self.max_update:
            return self.final_lr
        progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
        return self.final_lr + self._height(progress) * (self._resolved(self.base_lr_orig) - self.final_lr)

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


def _checked_factor(factor: float) -> float:
    if not 0 <= factor <= 1:
        raise ValueError(f"factor must be between 0 and 1, not {factor}.")
    return factor


_registry = Registry("scheduler", LRScheduler)
for _scheduler in (FactorScheduler, MultiFactorScheduler, PolyScheduler, CosineScheduler):
    _registry.register(_scheduler)
_create = _registry.create
