"""Update rules that have no tuned kernel. Each sees one whole weight, since some go by its norm."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.keys import normal
from oarlock_engine.optim.rules import Momentum, Rule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Signed(Rule):
    """Signum (Bernstein et al., 2018). `shrink` is a weight decay that does not pass through the sign."""

    momentum: float
    shrink: float

    @property
    def state_count(self) -> int:
        return int(self.momentum != 0)

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        descent = -self._clipped(xp, self.rescale * grad)
        for mean in states:
            mean += (1 - self.momentum) * (descent - wd * weight - mean)
            descent = mean
        weight *= 1 - lr * (self.shrink + (0 if states else wd))
        weight += lr * xp.sign(descent)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DelayCompensated(Momentum):
    """DC-ASGD (Zheng et al., 2017). Its last state is the weight before the previous update."""

    compensation: float

    @property
    def state_count(self) -> int:
        return super().state_count + 1

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        *velocity, earlier = states
        grad = self._clipped(xp, self.rescale * grad)
        grad = grad + self.compensation * grad * grad * (weight - earlier)
        earlier[...] = weight
        Momentum(momentum=self.momentum).apply(xp, weight, grad, velocity, lr, wd)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Langevin(Rule):
    """SGLD (Welling and Teh, 2011). `key` chooses the noise."""

    key: int
    state_count = 0

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        weight -= lr / 2 * (self._clipped(xp, self.rescale * grad) + wd * weight)
        weight += math.sqrt(lr) * normal(xp, xp.full(1, self.key, np.uint64), weight.shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RootMeanSquare(Rule):
    """RMSProp or, if `centered`, Graves's (2013) form of it, which divides by a deviation and has momentum."""

    decay: float
    momentum: float
    epsilon: float
    centered: bool
    weight_bound: float

    @property
    def state_count(self) -> int:
        return 3 if self.centered else 1

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        grad = self._clipped(xp, self.rescale * grad + wd * weight)
        square = _follow(states[0], grad * grad, self.decay)
        if self.centered:
            mean, velocity = _follow(states[1], grad, self.decay), states[2]
            # Rounding can take the variance of a steady gradient below zero.
            variance = xp.maximum(square - mean * mean, 0)
            velocity *= self.momentum
            velocity -= lr * grad / xp.sqrt(variance + self.epsilon)
            weight += velocity
        else:
            weight -= lr * grad / xp.sqrt(square + self.epsilon)
        if self.weight_bound != math.inf:
            weight[...] = xp.clip(weight, -self.weight_bound, self.weight_bound)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SummedSquares(Rule):
    """AdaGrad (Duchi et al., 2011)."""

    epsilon: float
    state_count = 1

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        (squares,) = states
        grad = self._clipped(xp, self.rescale * grad)
        squares += grad * grad
        weight -= lr * (grad / xp.sqrt(squares + self.epsilon) + wd * weight)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatchedUnits(Rule):
    """AdaDelta (Zeiler, 2012), which has no learning rate."""

    decay: float
    epsilon: float
    state_count = 2

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        grad_square, step_square = states
        grad = self._clipped(xp, self.rescale * grad)
        _follow(grad_square, grad * grad, self.decay)
        step = grad * xp.sqrt((step_square + self.epsilon) / (grad_square + self.epsilon))
        _follow(step_square, step * step, self.decay)
        weight -= step + wd * weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Moments(Rule):
    """The scalars of Adam's relatives. `count` is the number of this update, from 1."""

    beta1: float
    beta2: float
    count: int
    state_count = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class InfinityNorm(_Moments):
    """AdaMax (Kingma and Ba, 2015)."""

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        mean, peak = states
        grad = self._clipped(xp, self.rescale * grad + wd * weight)
        _follow(mean, grad, self.beta1)
        peak[...] = xp.maximum(self.beta2 * peak, xp.abs(grad))
        weight -= lr / (1 - self.beta1**self.count) * mean / xp.where(peak == 0, 1, peak)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NesterovAdaptive(_Moments):
    """Nadam (Dozat, 2016). `product` is that of the momenta so far, this update's included."""

    epsilon: float
    momentum: float
    next_momentum: float
    product: float

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        grad = self._clipped(xp, self.rescale * grad + wd * weight)
        mean, square = _follow(states[0], grad, self.beta1), _follow(states[1], grad * grad, self.beta2)
        of_grad = (1 - self.momentum) / (1 - self.product)
        of_mean = self.next_momentum / (1 - self.product * self.next_momentum)
        weight -= (
            lr * (of_grad * grad + of_mean * mean) / (xp.sqrt(square / (1 - self.beta2**self.count)) + self.epsilon)
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerwiseAdaptive(_Moments):
    """LAMB (You et al., 2020): Adam's direction, with a length in proportion to the weight's bounded norm."""

    epsilon: float
    corrects_bias: bool
    norm_bounds: tuple[float, float]

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        grad = self._clipped(xp, self.rescale * grad)
        mean, square = _follow(states[0], grad, self.beta1), _follow(states[1], grad * grad, self.beta2)
        if self.corrects_bias:
            mean, square = mean / (1 - self.beta1**self.count), square / (1 - self.beta2**self.count)
        direction = mean / (xp.sqrt(square) + self.epsilon) + wd * weight
        size, length = xp.clip(_norm(xp, weight), *self.norm_bounds), _norm(xp, direction)
        weight -= lr * _ratio_or_one(xp, size, length, (size > 0) & (length > 0)) * direction


@dataclasses.dataclass(frozen=True, kw_only=True)
class MovingLeader(_Moments):
    """FTML (Zheng and Kwok, 2017)."""

    epsilon: float
    state_count = 3

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        if lr == 0:
            return
        stiffness, square, pull = states
        grad = self._clipped(xp, self.rescale * grad + wd * weight)
        spread = xp.sqrt(_follow(square, grad * grad, self.beta2) / (1 - self.beta2**self.count)) + self.epsilon
        stiffer = (1 - self.beta1**self.count) / lr * spread
        _follow(pull, grad, self.beta1)
        pull -= (stiffer - self.beta1 * stiffness) * weight
        stiffness[...] = stiffer
        weight[...] = -pull / stiffer


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegularizedLeader(Rule):
    """FTRL-Proximal (McMahan et al., 2013). `wd` is its L2 penalty."""

    l1: float
    beta: float
    state_count = 2

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        if lr == 0:
            return
        pull, squares = states
        grad = self._clipped(xp, self.rescale * grad)
        root_before = xp.sqrt(squares)
        squares += grad * grad
        root = xp.sqrt(squares)
        pull += grad - (root - root_before) / lr * weight
        weight[...] = (xp.clip(pull, -self.l1, self.l1) - pull) / ((self.beta + root) / lr + wd)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerwiseMomentum(Momentum):
    """LARS (You et al., 2017): SGD at a rate in proportion to the weight's norm over the gradient's."""

    trust: float
    epsilon: float

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        size, slope = _norm(xp, weight), abs(self.rescale) * _norm(xp, grad)
        factor = _ratio_or_one(xp, self.trust * size, slope + wd * size + self.epsilon, (size > 0) & (slope > 0))
        super().apply(xp, weight, grad, states, lr * factor, wd)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoundedLayerwiseMomentum(Momentum):
    """LBSGD's form of LARS, which changes the rate by at most a hundredfold and looks at the unscaled gradient."""

    def apply(self, xp: Any, weight: Array, grad: Array, states: Sequence[Array], lr: float, wd: float) -> None:
        size = (weight * weight).sum()
        factor = xp.sqrt(size / ((grad * grad).sum() + wd * size + 1e-18))
        super().apply(xp, weight, grad, states, lr * xp.clip(factor, 0.01, 100), wd)


def _follow(average: Array, value: Array, decay: float) -> Array:
    """Move an exponential average, in place."""
    average += (1 - decay) * (value - average)
    return average


def _norm(xp: Any, values: Array) -> Array:
    return xp.sqrt((values * values).sum())


def _ratio_or_one(xp: Any, top: Array, bottom: Array, is_defined: Array) -> Array:
    """Chosen on the device, since reading a norm would stall a GPU."""
    return xp.where(is_defined, top, 1) / xp.where(is_defined, bottom, 1)
