"""MXNet's optimizers. Each chooses a formula of the engine's `update_rules`, and its scalars."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock_engine.operators.math import update_rules as rules
from oarlock_engine.operators.math.update_rules import Rule
from oarlock_engine.runtime.randomness import current_stream
from oarlock_engine.support.errors import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import BuiltInOptimizer, bound_or, register, require_fractions, require_numbers

_WARMUP_POWERS = {"linear": 1.0, "power2": 2.0, "sqrt": 0.5}


@register
class SGD(BuiltInOptimizer):
    """velocity = momentum * velocity - lr * (clip(rescale_grad * grad) + wd * weight); weight += velocity"""

    _puts_master_last = True

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        self.momentum = momentum
        self.lazy_update = lazy_update

    def _is_lazy(self, weight: NDArray) -> bool:
        return self.lazy_update

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.sgd, int(self.momentum != 0), count, momentum=self.momentum)


@register
class ccSGD(SGD):
    """SGD, under the name that the oldest programs use."""


@register
class NAG(BuiltInOptimizer):
    """SGD with Nesterov's momentum: the weight moves by the step plus momentum times the new velocity."""

    _puts_master_last = True

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        self.momentum = momentum

    def _is_lazy(self, weight: NDArray) -> bool:
        return not self.momentum

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.sgd, int(self.momentum != 0), count, momentum=self.momentum, nesterov=True)


@register
class Adam(BuiltInOptimizer):
    """Adam, with weight decay added to the gradient before it is clipped."""

    _decouples_decay = False

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_fractions(beta1=beta1, beta2=beta2)
        require_numbers(epsilon=epsilon)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lazy_update = lazy_update

    def _is_lazy(self, weight: NDArray) -> bool:
        return self.lazy_update

    def _rule(self, count: int) -> Rule:
        decays = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        return self._rule_of(rules.adam, 2, count, decoupled=self._decouples_decay, **decays)


@register
class AdamW(Adam):
    """Adam, with the weight shrunk by lr * wd at each step instead of through the gradient."""

    _decouples_decay = True


@register
class RMSProp(BuiltInOptimizer):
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

    def _as_state(self, arrays: Sequence[NDArray]) -> Any:
        return tuple(arrays)

    def _rule(self, count: int) -> Rule:
        settings = {"decay": self.gamma1, "momentum": self.gamma2, "bound": bound_or(self.clip_weights, math.inf)}
        return self._rule_of(rules.rmsprop, 3 if self.centered else 1, count, epsilon=self.epsilon, **settings)


@register
class AdaGrad(BuiltInOptimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_numbers(eps=eps)
        self.eps = eps

    def _is_lazy(self, weight: NDArray) -> bool:
        return True

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.adagrad, 1, count, epsilon=self.eps)


@register
class AdaDelta(BuiltInOptimizer):
    """Scales by the size of recent steps over that of recent gradients. The learning rate has no effect."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(rho=rho)
        require_numbers(epsilon=epsilon)
        self.rho, self.epsilon = rho, epsilon

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.adadelta, 2, count, decay=self.rho, epsilon=self.epsilon)


@register
class Ftrl(BuiltInOptimizer):
    """Follow the regularized leader. `lamda1` is the L1 penalty, which leaves weights at exactly zero."""

    _overwrites_base_lr = False

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_numbers(lamda1=lamda1, beta=beta)
        self.lamda1, self.beta = lamda1, beta

    def _is_lazy(self, weight: NDArray) -> bool:
        return weight._is_sparse

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.ftrl, 2, count, l1=self.lamda1, beta=self.beta)


class _MomentsOptimizer(BuiltInOptimizer):
    def _set_decays(self, beta1: float, beta2: float) -> None:
        require_fractions(beta1=beta1, beta2=beta2)
        self.beta1, self.beta2 = beta1, beta2

    def _decays(self) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2}


@register
class Adamax(_MomentsOptimizer):
    """Adam, dividing by a decaying maximum of the gradient's size."""

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self._set_decays(beta1, beta2)

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.adamax, 2, count, **self._decays())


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

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        rule, lr, wd = super()._next_update(index)
        momentum, following = self._momentum(rule.number), self._momentum(rule.number + 1)
        # Once for each weight, as in MXNet, where the paper has once for each step.
        self.m_schedule *= momentum
        shares = (1 - momentum) / (1 - self.m_schedule), following / (1 - self.m_schedule * following)
        return rule._replace(settings={**rule.settings, "shares": shares}), lr, wd

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.nadam, 2, count, epsilon=self.epsilon, **self._decays())


@register
class FTML(_MomentsOptimizer):
    """Follow the moving leader."""

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._set_decays(beta1, beta2)
        require_numbers(epsilon=epsilon)
        self.epsilon = epsilon

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.ftml, 3, count, epsilon=self.epsilon, **self._decays())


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
        bounds = bound_or(self.lower_bound, 0.0), bound_or(self.upper_bound, math.inf)
        settings = {"epsilon": self.epsilon, "corrects_bias": self.bias_correction, "bounds": bounds}
        return self._rule_of(rules.lamb, 2, count, **settings, **self._decays())


@register
class Signum(BuiltInOptimizer):
    """Steps by the sign of the gradient's moving mean. `wd_lh` shrinks the weight apart from the gradient."""

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_fractions(momentum=momentum)
        require_numbers(wd_lh=wd_lh)
        self.momentum, self.wd_lh = momentum, wd_lh

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.signum, int(self.momentum != 0), count, momentum=self.momentum, shrink=self.wd_lh)


@register
class DCASGD(BuiltInOptimizer):
    """SGD that corrects a gradient, by `lamda`, for the weight having moved since the previous update."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        require_numbers(lamda=lamda)
        self.momentum, self.lamda = momentum, lamda

    def _as_state(self, arrays: Sequence[NDArray]) -> Any:
        return (None, *arrays)[-2:]

    def _rule(self, count: int) -> Rule:
        states = 1 + (self.momentum != 0)
        return self._rule_of(rules.dcasgd, states, count, momentum=self.momentum, compensation=self.lamda)


@register
class SGLD(BuiltInOptimizer):
    """Half a step of SGD, plus normal noise whose variance is the learning rate."""

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        rule, lr, wd = super()._next_update(index)
        return rule._replace(settings={"key": current_stream().next_key()}), lr, wd

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.sgld, 0, count)


@register
class LARS(BuiltInOptimizer):
    """SGD whose rate is scaled by eta * |weight| / (|grad| + wd * |weight| + eps), except for gammas, betas and biases.

    With `momentum_correction`, a change of the learning rate reaches the velocity at once.
    """

    _puts_master_last = True

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        require_numbers(eta=eta, eps=eps)
        self.momentum, self.eta, self.eps = momentum, eta, eps
        self.lazy_update, self.momentum_correction = lazy_update, momentum_correction
        self._last_rates: dict[Any, float] = {}

    def _is_lazy(self, weight: NDArray) -> bool:
        if self.lazy_update:
            raise MXNetError(f"{refusal('A lazy update by LARS')} Pass lazy_update=False, or use dense gradients.")
        return False

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.sgd, int(self.momentum != 0), count)

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        rule, lr, wd = super()._next_update(index)
        earlier, self._last_rates[index] = self._last_rates.get(index), self.learning_rate
        change = self.learning_rate / earlier if self.momentum_correction and earlier else 1.0
        settings = {"momentum": self.momentum * change}
        if str(self.idx2name.get(index, index)).endswith(("gamma", "beta", "bias")):
            return rule._replace(settings=settings), lr, wd
        return rule._replace(formula=rules.lars, settings=settings | {"trust": self.eta, "epsilon": self.eps}), lr, wd


@register
class LBSGD(BuiltInOptimizer):
    """SGD on the mean of every `batch_scale` gradients, at a rate that warms up to `batch_scale` times the given one.

    `warmup_strategy` is "linear", "power2" or "sqrt"; or "lars", which scales each weight's rate by its norm instead.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: float = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        require_fractions(momentum=momentum)
        require_numbers(warmup_epochs=warmup_epochs, batch_scale=batch_scale, updates_per_epoch=updates_per_epoch)
        if warmup_strategy not in (*_WARMUP_POWERS, "lars"):
            raise ValueError(
                f"There is no warmup_strategy {warmup_strategy!r}; use {', '.join(_WARMUP_POWERS)} or lars."
            )
        if batch_scale < 1 or batch_scale % 1:
            raise ValueError(f"batch_scale must be a whole number from 1 up, not {batch_scale!r}.")
        self.momentum, self.batch_scale, self.warmup_strategy = momentum, batch_scale, warmup_strategy
        self.warmup_epochs, self.updates_per_epoch = warmup_epochs, updates_per_epoch
        self.begin_epoch, self.num_epochs = begin_epoch, num_epochs

    def _as_state(self, arrays: Sequence[NDArray]) -> Any:
        """The velocity, and the sum of the gradients since the last step."""
        return (None, *arrays)[-2:]

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        # MXNet's reads the schedule before it counts this update.
        lr = self._get_lr(index)
        self._update_count(index)
        seen = self._index_update_count[index] - self.begin_num_update + self.begin_epoch * self.updates_per_epoch
        return self._rule(seen), lr * self._warmth(seen), self._get_wd(index)

    def _is_lazy(self, weight: NDArray) -> bool:
        raise MXNetError(f"{refusal('LBSGD on sparse arrays')} Use SGD, or dense gradients.")

    def _warmth(self, seen: int) -> float:
        if self.warmup_strategy == "lars":
            return 1.0
        length = self.warmup_epochs * self.updates_per_epoch
        progress = 1.0 if seen >= length else math.pow(seen / length, _WARMUP_POWERS[self.warmup_strategy])
        return 1 + (self.batch_scale - 1) * progress

    def _rule(self, count: int) -> Rule:
        settings = {"momentum": self.momentum, "batches": self.batch_scale, "is_due": count % self.batch_scale == 0}
        states, layerwise = 1 + (self.momentum != 0), self.warmup_strategy == "lars"
        return self._rule_of(rules.lbsgd, states, count, layerwise=layerwise, **settings)


@register
class Test(BuiltInOptimizer):
    """Adds the rescaled gradient, so that a test of a kvstore can predict the result. Its state is the last weight."""

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        """It counts nothing, and has no rates."""
        return self._rule(1), 0.0, 0.0

    def _rule(self, count: int) -> Rule:
        return self._rule_of(rules.accumulate, 1, count)
