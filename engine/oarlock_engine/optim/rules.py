"""The optimizers' arithmetic, on NumPy or CuPy. These are the references for the tuned updates."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.arrays import Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule:
    """One step's scalars, apart from the learning rate and weight decay, which differ from weight to weight."""

    rescale: float = 1.0
    clip: float = math.inf

    @property
    def state_count(self) -> int:
        raise NotImplementedError

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        """Update `weight` and `states` in place."""
        raise NotImplementedError

    def _clipped(self, xp: Any, grad: Array) -> Array:
        return grad if self.clip == math.inf else xp.clip(grad, -self.clip, self.clip)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Momentum(Rule):
    """SGD. The velocity includes the learning rate, as in MXNet, so a change of rate takes effect gradually."""

    momentum: float = 0.0
    nesterov: bool = False

    @property
    def state_count(self) -> int:
        return int(self.momentum != 0)

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        step = -lr * (self._clipped(xp, self.rescale * grad) + wd * weight)
        for velocity in states:
            velocity *= self.momentum
            velocity += step
            step = step + self.momentum * velocity if self.nesterov else velocity
        weight += step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adaptive(Rule):
    """Adam or, with `decoupled` weight decay, AdamW. `count` is the number of this update, from 1."""

    beta1: float
    beta2: float
    epsilon: float
    count: int
    decoupled: bool = False

    @property
    def state_count(self) -> int:
        return 2

    @property
    def correction(self) -> float:
        return math.sqrt(1 - self.beta2**self.count) / (1 - self.beta1**self.count)

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        mean, square = states
        grad = self._clipped(xp, self.rescale * grad + (0 if self.decoupled else wd * weight))
        mean += (1 - self.beta1) * (grad - mean)
        square += (1 - self.beta2) * (grad * grad - square)
        if self.decoupled:
            weight *= 1 - lr * wd
        weight -= lr * self.correction * mean / (xp.sqrt(square) + self.epsilon)
