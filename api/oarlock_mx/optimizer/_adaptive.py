"""Optimizers that give each element a rate of its own. The engine's `portable_rules` has their formulas."""

import math
from typing import Any

from oarlock_engine.optim import portable_rules
from oarlock_engine.optim.rules import Rule
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import _PortableOptimizer, bound_or, register, require_fractions, require_numbers


@register
class RMSProp(_PortableOptimizer):
    """`gamma1` decays the mean square. `gamma2` is the momentum, which only the `centered` form has."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_fractions(gamma1=gamma1, gamma2=gamma2)
        require_numbers(epsilon=epsilon, clip_weights=clip_weights)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Any, weight: NDArray) -> Any:
        state = super().create_state(index, weight)
        return state if self.centered else (state,)

    def _rule(self, count: int) -> Rule:
        return portable_rules.RootMeanSquare(
            decay=self.gamma1,
            momentum=self.gamma2,
            epsilon=self.epsilon,
            centered=self.centered,
            weight_bound=bound_or(self.clip_weights, math.inf),
            **self._gradient_scalars(),
        )


@register
class AdaGrad(_PortableOptimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_numbers(eps=eps)
        self.eps = eps

    def _rule(self, count: int) -> Rule:
        return portable_rules.SummedSquares(epsilon=self.eps, **self._gradient_scalars())


@register
class AdaDelta(_PortableOptimizer):
    """Scales by the size of recent steps over that of recent gradients. The learning rate has no effect."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(rho=rho)
        require_numbers(epsilon=epsilon)
        self.rho, self.epsilon = rho, epsilon

    def _rule(self, count: int) -> Rule:
        return portable_rules.MatchedUnits(decay=self.rho, epsilon=self.epsilon, **self._gradient_scalars())


@register
class Ftrl(_PortableOptimizer):
    """Follow the regularized leader. `lamda1` is the L1 penalty, which leaves weights at exactly zero."""

    _overwrites_base_lr = False

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_numbers(lamda1=lamda1, beta=beta)
        self.lamda1, self.beta = lamda1, beta

    def _rule(self, count: int) -> Rule:
        return portable_rules.RegularizedLeader(l1=self.lamda1, beta=self.beta, **self._gradient_scalars())


class _MomentsOptimizer(_PortableOptimizer):
    def _set_decays(self, beta1: float, beta2: float) -> None:
        require_fractions(beta1=beta1, beta2=beta2)
        self.beta1, self.beta2 = beta1, beta2

    def _scalars(self, count: int) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2, "count": count, **self._gradient_scalars()}


@register
class Adamax(_MomentsOptimizer):
    """Adam, dividing by a decaying maximum of the gradient's size."""

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self._set_decays(beta1, beta2)

    def _rule(self, count: int) -> Rule:
        return portable_rules.InfinityNorm(**self._scalars(count))


@register
class Nadam(_MomentsOptimizer):
    """Adam with Nesterov's momentum, which warms up at a pace of `schedule_decay`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self._set_decays(beta1, beta2)
        require_numbers(epsilon=epsilon, schedule_decay=schedule_decay)
        self.epsilon, self.schedule_decay = epsilon, schedule_decay
        self.m_schedule = 1.0

    def _momentum(self, count: int) -> float:
        return self.beta1 * (1 - 0.96 ** (count * self.schedule_decay) / 2)

    def _next_rule(self, index: Any) -> Rule:
        # Once for each weight, as in MXNet, where the paper has once for each step.
        self.m_schedule *= self._momentum(self._index_update_count[index])
        return super()._next_rule(index)

    def _rule(self, count: int) -> Rule:
        return portable_rules.NesterovAdaptive(
            epsilon=self.epsilon,
            momentum=self._momentum(count),
            next_momentum=self._momentum(count + 1),
            product=self.m_schedule,
            **self._scalars(count),
        )


@register
class FTML(_MomentsOptimizer):
    """Follow the moving leader."""

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._set_decays(beta1, beta2)
        require_numbers(epsilon=epsilon)
        self.epsilon = epsilon

    def _rule(self, count: int) -> Rule:
        return portable_rules.MovingLeader(epsilon=self.epsilon, **self._scalars(count))


@register
class LAMB(_MomentsOptimizer):
    """Adam for large batches: a step's length is the rate times the weight's norm, held within the bounds."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self._set_decays(beta1, beta2)
        require_numbers(epsilon=epsilon, lower_bound=lower_bound, upper_bound=upper_bound)
        self.epsilon, self.bias_correction = epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _rule(self, count: int) -> Rule:
        return portable_rules.LayerwiseAdaptive(
            epsilon=self.epsilon,
            corrects_bias=self.bias_correction,
            norm_bounds=(bound_or(self.lower_bound, 0.0), bound_or(self.upper_bound, math.inf)),
            **self._scalars(count),
        )
