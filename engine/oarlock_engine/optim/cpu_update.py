"""The optimizers' updates in one pass over memory."""

import functools
from collections.abc import Sequence

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, inlined, shares, together
from oarlock_engine.ir.arrays import Array
from oarlock_engine.optim.rules import Adaptive, Momentum, Rule
from oarlock_engine.optim.updates import FlatUpdate


@inlined
def _clipped(value: float, bound: float) -> float:
    return bound if value > bound else -bound if value < -bound else value


@inlined
def _flushed(value: float) -> float:
    """The state of a dead unit decays into subnormal numbers, on which many CPUs are a hundred times slower."""
    return np.float32(0) if abs(value) < np.float32(1e-35) else value  # type: ignore[return-value]


@compiled
def _momentum(weights: Array, grads: Array, velocities: Array, bounds: Array, table: Array, scalars: Array) -> None:
    rescale, clip, momentum, nesterov = scalars[0], scalars[1], scalars[2], scalars[3] != 0
    for row in range(len(bounds)):
        part, rate, decay = slice(bounds[row, 0], bounds[row, 1]), table[0, row], table[1, row]
        weight, grad, velocity = weights[part], grads[part], velocities[part]
        for index in range(len(weight)):
            step = -rate * (_clipped(rescale * grad[index], clip) + decay * weight[index])
            if momentum != 0:
                moved = velocity[index] = _flushed(momentum * velocity[index] + step)
                step = step + momentum * moved if nesterov else moved
            weight[index] += step


@compiled
def _adaptive(
    weights: Array, grads: Array, means: Array, squares: Array, bounds: Array, table: Array, scalars: Array
) -> None:
    rescale, clip, pull1, pull2, epsilon, correction, decoupled = scalars
    for row in range(len(bounds)):
        part, rate, decay = slice(bounds[row, 0], bounds[row, 1]), table[0, row], table[1, row]
        weight, grad, mean, square = weights[part], grads[part], means[part], squares[part]
        coupled, kept = decay * (np.float32(1) - decoupled), np.float32(1) - rate * decay * decoupled
        for index in range(len(weight)):
            value = _clipped(rescale * grad[index] + coupled * weight[index], clip)
            first = mean[index] = _flushed(mean[index] + pull1 * (value - mean[index]))
            second = square[index] = _flushed(square[index] + pull2 * (value * value - square[index]))
            weight[index] = kept * weight[index] - rate * correction * first / (np.sqrt(second) + epsilon)


class CompiledUpdate(FlatUpdate):
    name = "compiled"

    @functools.cached_property
    def _bounds(self) -> list[np.ndarray]:
        """For each thread, where each weight starts and stops within that thread's share."""
        whole = np.array([(part.start, part.stop) for part in self.layout.slices.values()], np.int64).reshape(-1, 2)
        return [whole.clip(share.start, share.stop) for share in shares(self.layout.size, self.layout.size)]

    def _run(
        self, rule: Rule, gradients: Array, states: Sequence[Array], rates: Sequence[float], decays: Sequence[float]
    ) -> None:
        scalars: list[float] = [rule.rescale, rule.clip]
        if isinstance(rule, Momentum):
            loop, states = _momentum, states or [self.weights[:0]]
            scalars += [rule.momentum, rule.nesterov]
        else:
            assert isinstance(rule, Adaptive)
            loop = _adaptive
            scalars += [1 - rule.beta1, 1 - rule.beta2, rule.epsilon, rule.correction, rule.decoupled]
        shared = np.array([rates, decays], np.float32), np.array(scalars, np.float32)
        together(
            [functools.partial(loop, self.weights, gradients, *states, bounds, *shared) for bounds in self._bounds]
        )()
