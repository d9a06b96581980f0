"""Dynamic loss scaling, which keeps float16 gradients from vanishing or overflowing."""

from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array
from oarlock_engine.ir.devices import Device

FIRST_SCALE = 2.0**10
"""Lower than is usual, because gradients here are sums over the batch and not means."""
LEAST_SCALE, GREATEST_SCALE = 2.0**-10, 2.0**24
STEPS_BEFORE_GROWTH = 2000


class LossScaler:
    """It halves the scale and skips the step when a gradient is not finite, and doubles it after many good steps.

    Its state stays on the device, so a step never waits for it. Workers agree without a word: each judges the same sum.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.steps_before_growth: int | None = None
        """In place of the usual number."""
        self.scale = device.array(np.array([FIRST_SCALE], FLOAT32))
        self.verdict = device.zeros((2,), FLOAT32)
        """The factor that undoes the last step's scale, or 0 to skip that step; and the number of steps skipped."""
        self._good_steps = device.zeros((1,), FLOAT32)

    def state(self) -> list[np.ndarray]:
        return [self._device.to_host(array) for array in (self.scale, self.verdict, self._good_steps)]

    def load(self, state: Sequence[np.ndarray]) -> None:
        for array, values in zip((self.scale, self.verdict, self._good_steps), state, strict=True):
            self._device.copy(array, values)

    def judge(self, total: Array) -> Array:
        """The verdict on the workers' summed gradients. `scale` is then the next step's."""
        xp, scale = self._device.xp, self.scale
        with self._device.active():
            finite = xp.isfinite(total.sum())
            self.verdict[:1] = xp.where(finite, 1 / scale, 0)
            self.verdict[1:] += xp.where(finite, 0, 1).astype(FLOAT32)
            good_steps = xp.where(finite, self._good_steps + 1, 0)
            grows = good_steps >= (self.steps_before_growth or STEPS_BEFORE_GROWTH)
            self._good_steps[:] = xp.where(grows, 0, good_steps)
            scale[:] = xp.clip(
                xp.where(finite, xp.where(grows, scale * 2, scale), scale / 2), LEAST_SCALE, GREATEST_SCALE
            )
        return self.verdict
