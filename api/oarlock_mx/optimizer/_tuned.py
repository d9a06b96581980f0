"""The optimizers that the engine has tuned kernels for. They only choose a rule and its scalars."""

from typing import Any

from oarlock_engine.optim.rules import Adaptive, Momentum, Rule
from oarlock_mx.optimizer._base import _RuleOptimizer, register, require_fractions, require_numbers


@register
class SGD(_RuleOptimizer):
    """velocity = momentum * velocity - lr * (clip(rescale_grad * grad) + wd * weight); weight += velocity"""

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        self.momentum = momentum
        self.lazy_update = lazy_update

    def _rule(self, count: int) -> Rule:
        return Momentum(momentum=self.momentum, **self._gradient_scalars())


@register
class ccSGD(SGD):
    """SGD, under the name that the oldest programs use."""


@register
class NAG(_RuleOptimizer):
    """SGD with Nesterov's momentum: the weight moves by the step plus momentum times the new velocity."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        self.momentum = momentum

    def _rule(self, count: int) -> Rule:
        return Momentum(momentum=self.momentum, nesterov=True, **self._gradient_scalars())


@register
class Adam(_RuleOptimizer):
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

    def _rule(self, count: int) -> Rule:
        decays = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        return Adaptive(count=count, decoupled=self._decouples_decay, **decays, **self._gradient_scalars())


@register
class AdamW(Adam):
    """Adam, with the weight shrunk by lr * wd at each step instead of through the gradient."""

    _decouples_decay = True
