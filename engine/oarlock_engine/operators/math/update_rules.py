"""Every optimizer's formula, once. The `*_update` operators call these, and `optim` compiles them.

A formula takes its `Operands` and then the weight's states, and gives the new weight and states. It changes none.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.expression import Term, root
from oarlock_engine.ir.keys import normal

Values = Any
"""A whole array, or a `Term` for one element of it."""
Updated = Sequence[Values]


class UpdateOperands(NamedTuple):
    xp: Any
    weight: Values
    grad: Values
    lr: Any
    wd: Any
    rescale: Any
    clip: float
    number: Any

    def gradient(self) -> Values:
        return _clipped(self.xp, self.rescale * self.grad, self.clip)

    def decayed_gradient(self) -> Values:
        """With the weight decay added before it is clipped."""
        return _clipped(self.xp, self.rescale * self.grad + self.wd * self.weight, self.clip)

    def bias(self, beta: float) -> Any:
        """The share of its true size that an average which began at zero has reached."""
        if isinstance(self.number, Term):
            # A power of a beta near 1 would lose its digits in float32.
            return -self.xp.expm1(self.number * (math.log(beta) if beta else -math.inf))
        return 1 - beta**self.number


class Rule(NamedTuple):
    """A formula with one step's scalars, apart from each weight's own learning rate and weight decay."""

    formula: Callable[..., Updated]
    state_count: int
    settings: Mapping[str, Any]
    rescale: Any = 1.0
    clip: float = math.inf
    number: Any = 1
    """Of this update, from 1."""

    @property
    def is_elementwise(self) -> bool:
        """The others need a weight's norm, or noise."""
        return self.formula not in (sgld, lamb, lars, group_adagrad) and not self.settings.get("layerwise")

    @property
    def remembers_weight(self) -> bool:
        """Whether its last state starts as the weight. All others start at zero."""
        return self.formula is dcasgd

    def __call__(self, xp: Any, weight: Values, grad: Values, states: Sequence[Values], lr: Any, wd: Any) -> Updated:
        divides_by_rate = self.formula in (ftml, ftrl)
        if divides_by_rate and not isinstance(lr, Term) and lr == 0:
            return weight, *states
        operands = UpdateOperands(xp, weight, grad, lr, wd, self.rescale, self.clip, self.number)
        updated = self.formula(operands, *states, **self.settings)
        if divides_by_rate and isinstance(lr, Term):
            return [xp.where(xp.abs(lr) > 0, new, old) for new, old in zip(updated, (weight, *states))]
        return updated


def sgd(at: UpdateOperands, *velocity: Values, momentum: float = 0.0, nesterov: bool = False) -> Updated:
    """The velocity includes the learning rate, as in MXNet, so a change of rate takes effect gradually."""
    step = -at.lr * (at.gradient() + at.wd * at.weight)
    if not velocity:
        return [at.weight + step]
    moved = momentum * velocity[0] + step
    return at.weight + (step + momentum * moved if nesterov else moved), moved


def signum(at: UpdateOperands, *mean: Values, momentum: float = 0.0, shrink: float = 0.0) -> Updated:
    """Bernstein et al., 2018. `shrink` is a weight decay that does not pass through the sign."""
    descent, decay = -at.gradient(), shrink if mean else shrink + at.wd
    if mean:
        descent = _average(mean[0], descent - at.wd * at.weight, momentum)
    return at.weight * (1 - at.lr * decay) + at.lr * at.xp.sign(descent), *[descent] * len(mean)


def dcasgd(at: UpdateOperands, *states: Values, momentum: float, compensation: float) -> Updated:
    """Zheng et al., 2017. Its last state is the weight before the previous update."""
    grad = at.gradient()
    grad = grad + compensation * grad * grad * (at.weight - states[-1])
    return *sgd(at._replace(grad=grad, rescale=1.0, clip=math.inf), *states[:-1], momentum=momentum), at.weight


def sgld(at: UpdateOperands, *, key: int) -> Updated:
    """Welling and Teh, 2011. `key` chooses the noise."""
    noise = normal(at.xp, at.xp.full(1, key, np.uint64), at.weight.shape)
    return [at.weight - at.lr / 2 * (at.gradient() + at.wd * at.weight) + math.sqrt(at.lr) * noise]


def lars(at: UpdateOperands, *velocity: Values, momentum: float, trust: float, epsilon: float) -> Updated:
    """You et al., 2017: SGD at a rate in proportion to the weight's norm over the gradient's."""
    size, slope = _norm(at.xp, at.weight), abs(at.rescale) * _norm(at.xp, at.grad)
    factor = lars_factor(at.xp, size, slope, at.wd, trust, epsilon)
    return sgd(at._replace(lr=at.lr * factor), *velocity, momentum=momentum)


def lars_factor(xp: Any, size: Values, slope: Values, wd: Any, trust: float, epsilon: float) -> Values:
    """From the norms of the weight and of the gradient."""
    return _ratio_or_one(xp, trust * size, slope + wd * size + epsilon, (size > 0) & (slope > 0))


def lbsgd(at: UpdateOperands, *states: Values, momentum: float, batches: int, is_due: bool, layerwise: bool) -> Updated:
    """SGD on the mean of several gradients, whose sum so far is its last state.

    Its form of LARS changes the rate by at most a hundredfold, and looks at the unscaled gradient.
    """
    *velocity, total = states
    total = total + at.grad
    if not is_due:
        return at.weight, *velocity, total
    grad, lr = total / batches, at.lr
    if layerwise:
        size = (at.weight * at.weight).sum()
        lr = lr * at.xp.clip(at.xp.sqrt(size / ((grad * grad).sum() + at.wd * size + 1e-18)), 0.01, 100)
    return *sgd(at._replace(grad=grad, lr=lr), *velocity, momentum=momentum), 0


def adagrad(at: UpdateOperands, squares: Values, *, epsilon: float) -> Updated:
    """Duchi et al., 2011."""
    grad = at.gradient()
    squares = squares + grad * grad
    return at.weight - at.lr * (grad / at.xp.sqrt(squares + epsilon) + at.wd * at.weight), squares


def group_adagrad(at: UpdateOperands, squares: Values, *, epsilon: float) -> Updated:
    """AdaGrad with one rate for each row, and no weight decay."""
    grad = at.gradient()
    squares = squares + (grad * grad).mean(axis=1, keepdims=True)
    return at.weight - at.lr * grad / at.xp.sqrt(squares + epsilon), squares


def adadelta(at: UpdateOperands, grad_square: Values, step_square: Values, *, decay: float, epsilon: float) -> Updated:
    """Zeiler, 2012. It has no learning rate."""
    grad = at.gradient()
    grad_square = _average(grad_square, grad * grad, decay)
    step = grad * at.xp.sqrt((step_square + epsilon) / (grad_square + epsilon))
    return at.weight - (step + at.wd * at.weight), grad_square, _average(step_square, step * step, decay)


def rmsprop(
    at: UpdateOperands,
    square: Values,
    *centring: Values,
    decay: float,
    epsilon: float,
    bound: float,
    momentum: float = 0.0,
) -> Updated:
    """With a mean and a velocity for `centring`, Graves's (2013) form, which divides by a deviation."""
    xp, grad = at.xp, at.decayed_gradient()
    square = _average(square, grad * grad, decay)
    if not centring:
        return _clipped(xp, at.weight - at.lr * grad / xp.sqrt(square + epsilon), bound), square
    mean = _average(centring[0], grad, decay)
    # Rounding can take the variance of a steady gradient below zero.
    velocity = momentum * centring[1] - at.lr * grad / xp.sqrt(xp.maximum(square - mean * mean, 0) + epsilon)
    return _clipped(xp, at.weight + velocity, bound), square, mean, velocity


def adam(
    at: UpdateOperands,
    mean: Values,
    square: Values,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    decoupled: bool = False,
    corrects_bias: bool = True,
) -> Updated:
    """Kingma and Ba, 2015; or, with `decoupled` weight decay, AdamW."""
    mean, square = _moments(at.gradient() if decoupled else at.decayed_gradient(), mean, square, beta1, beta2)
    weight = at.weight * (1 - at.lr * at.wd) if decoupled else at.weight
    rate = at.lr * (root(at.bias(beta2)) / at.bias(beta1)) if corrects_bias else at.lr
    return weight - rate * mean / (at.xp.sqrt(square) + epsilon), mean, square


def adamw(at: UpdateOperands, *states: Values, beta1: float, beta2: float, epsilon: float, eta: float) -> Updated:
    """Loshchilov and Hutter, 2019, whose schedule `eta` scales both the step and a decay that `lr` does not."""
    plain = at._replace(lr=eta * at.lr, wd=0.0)
    weight, *updated = adam(plain, *states, beta1=beta1, beta2=beta2, epsilon=epsilon, corrects_bias=False)
    return weight - eta * at.wd * at.weight, *updated


def adamax(at: UpdateOperands, mean: Values, peak: Values, *, beta1: float, beta2: float) -> Updated:
    """Kingma and Ba, 2015."""
    xp, grad = at.xp, at.decayed_gradient()
    mean, peak = _average(mean, grad, beta1), xp.maximum(beta2 * peak, xp.abs(grad))
    return at.weight - at.lr / at.bias(beta1) * mean / xp.where(peak > 0, peak, 1), mean, peak


def nadam(
    at: UpdateOperands,
    mean: Values,
    square: Values,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    shares: Sequence[float],
) -> Updated:
    """Dozat, 2016. `shares` are the gradient's and the mean's in the step, which follow the momentum's schedule."""
    grad = at.decayed_gradient()
    mean, square = _moments(grad, mean, square, beta1, beta2)
    step = at.lr * (shares[0] * grad + shares[1] * mean) / (at.xp.sqrt(square / at.bias(beta2)) + epsilon)
    return at.weight - step, mean, square


def lamb(
    at: UpdateOperands, *states: Values, beta1: float, beta2: float, epsilon: float, corrects_bias: bool, bounds: Any
) -> Updated:
    """You et al., 2020: Adam's direction, with a length in proportion to the weight's norm, held within `bounds`."""
    direction, *updated = lamb_direction(
        at, *states, beta1=beta1, beta2=beta2, epsilon=epsilon, corrects_bias=corrects_bias
    )
    rate = at.lr * lamb_factor(at.xp, _norm(at.xp, at.weight), _norm(at.xp, direction), bounds)
    return at.weight - rate * direction, *updated


def lamb_direction(
    at: UpdateOperands, *states: Values, beta1: float, beta2: float, epsilon: float, corrects_bias: bool
) -> Updated:
    """It gives the direction in the place of the new weight."""
    mean, square = states = _moments(at.gradient(), states[0], states[1], beta1, beta2)
    if corrects_bias:
        mean, square = mean / at.bias(beta1), square / at.bias(beta2)
    return mean / (at.xp.sqrt(square) + epsilon) + at.wd * at.weight, *states


def lamb_factor(xp: Any, size: Values, length: Values, bounds: Any) -> Values:
    """From the norms of the weight and of the direction."""
    size = xp.clip(size, *bounds)
    return _ratio_or_one(xp, size, length, (size > 0) & (length > 0))


def ftml(
    at: UpdateOperands, stiffness: Values, square: Values, pull: Values, *, beta1: float, beta2: float, epsilon: float
) -> Updated:
    """Zheng and Kwok, 2017."""
    pull, square = _moments(at.decayed_gradient(), pull, square, beta1, beta2)
    stiffer = at.bias(beta1) / at.lr * (at.xp.sqrt(square / at.bias(beta2)) + epsilon)
    pull = pull - (stiffer - beta1 * stiffness) * at.weight
    return -pull / stiffer, stiffer, square, pull


def ftrl(at: UpdateOperands, pull: Values, squares: Values, *, l1: float, beta: float) -> Updated:
    """FTRL-Proximal (McMahan et al., 2013). The weight decay is its L2 penalty."""
    xp, grad = at.xp, at.gradient()
    total = squares + grad * grad
    spread = xp.sqrt(total)
    pull = pull + (grad - (spread - xp.sqrt(squares)) / at.lr * at.weight)
    return (_clipped(xp, pull, l1) - pull) / ((beta + spread) / at.lr + at.wd), pull, total


def accumulate(at: UpdateOperands, latest: Values) -> Updated:
    return [at.weight + at.grad * at.rescale] * 2


def _clipped(xp: Any, values: Values, bound: float) -> Values:
    """An array is spared the pass. In compiled code it costs nothing, and one kernel then serves both cases."""
    return values if bound == math.inf and not isinstance(values, Term) else xp.clip(values, -bound, bound)


def _average(old: Values, new: Values, decay: float) -> Values:
    return old + (1 - decay) * (new - old)


def _moments(grad: Values, mean: Values, square: Values, beta1: float, beta2: float) -> tuple[Values, Values]:
    return _average(mean, grad, beta1), _average(square, grad * grad, beta2)


def _norm(xp: Any, values: Values) -> Values:
    return xp.sqrt((values * values).sum())


def _ratio_or_one(xp: Any, top: Values, bottom: Values, is_defined: Values) -> Values:
    """Chosen on the device, since reading a norm would stall a GPU."""
    return xp.where(is_defined, top, 1) / xp.where(is_defined, bottom, 1)
