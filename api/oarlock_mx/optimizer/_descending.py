"""SGD's relatives. The engine's `portable_rules` has their formulas."""

import math
from typing import Any

from oarlock_engine.ir.arrays import widened
from oarlock_engine.optim import portable_rules
from oarlock_engine.optim.rules import Momentum, Rule
from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import Optimizer, _PortableOptimizer, register, require_fractions, require_numbers

_WARMUP_POWERS = {"linear": 1.0, "power2": 2.0, "sqrt": 0.5}


@register
class Signum(_PortableOptimizer):
    """Steps by the sign of the gradient's moving mean. `wd_lh` shrinks the weight apart from the gradient."""

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_fractions(momentum=momentum)
        require_numbers(wd_lh=wd_lh)
        self.momentum, self.wd_lh = momentum, wd_lh

    def _rule(self, count: int) -> Rule:
        return portable_rules.Signed(momentum=self.momentum, shrink=self.wd_lh, **self._gradient_scalars())


@register
class DCASGD(_PortableOptimizer):
    """SGD that corrects a gradient, by `lamda`, for the weight having moved since the previous update."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_fractions(momentum=momentum)
        require_numbers(lamda=lamda)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return weight.zeros_like() if self.momentum else None, weight.copy()

    def _rule(self, count: int) -> Rule:
        scalars = self._gradient_scalars()
        return portable_rules.DelayCompensated(momentum=self.momentum, compensation=self.lamda, **scalars)


@register
class SGLD(_PortableOptimizer):
    """Half a step of SGD, plus normal noise whose variance is the learning rate."""

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return None

    def _rule(self, count: int) -> Rule:
        return portable_rules.Langevin(key=current_stream().next_key(), **self._gradient_scalars())


@register
class LARS(_PortableOptimizer):
    """SGD whose rate is scaled by eta * |weight| / (|grad| + wd * |weight| + eps), except for gammas, betas and biases.

    With `momentum_correction`, a change of the learning rate reaches the velocity at once.
    """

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

    def _rule(self, count: int) -> Rule:
        return Momentum(momentum=self.momentum)

    def _next_rule(self, index: Any) -> Rule:
        earlier, self._last_rates[index] = self._last_rates.get(index), self.learning_rate
        change = self.learning_rate / earlier if self.momentum_correction and earlier else 1.0
        scalars = {"momentum": self.momentum * change, **self._gradient_scalars()}
        if str(self.idx2name.get(index, index)).endswith(("gamma", "beta", "bias")):
            return Momentum(**scalars)
        return portable_rules.LayerwiseMomentum(trust=self.eta, epsilon=self.eps, **scalars)


@register
class LBSGD(_PortableOptimizer):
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

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """The velocity, and the sum of the gradients since the last step."""
        dtype = widened(weight._data.dtype)
        return super().create_state(index, weight), weight.zeros_like().astype(dtype, copy=False)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        velocity, total = state
        # MXNet's reads the schedule before it counts this update.
        lr = self._get_lr(index)
        self._update_count(index)
        total += grad.astype(total.dtype, copy=False)
        seen = self._index_update_count[index] - self.begin_num_update + self.begin_epoch * self.updates_per_epoch
        if seen % self.batch_scale == 0:
            mean = total / self.batch_scale
            self._apply(self._rule(seen), weight, mean, velocity, lr * self._warmth(seen), self._get_wd(index))
            total[:] = 0

    def _warmth(self, seen: int) -> float:
        if self.warmup_strategy == "lars":
            return 1.0
        length = self.warmup_epochs * self.updates_per_epoch
        progress = 1.0 if seen >= length else math.pow(seen / length, _WARMUP_POWERS[self.warmup_strategy])
        return 1 + (self.batch_scale - 1) * progress

    def _rule(self, count: int) -> Rule:
        kind = portable_rules.BoundedLayerwiseMomentum if self.warmup_strategy == "lars" else Momentum
        return kind(momentum=self.momentum, **self._gradient_scalars())


@register
class Test(Optimizer):
    """Adds the rescaled gradient, so that a test of a kvstore can predict the result. Its state is the last weight."""

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return weight.zeros_like()

    def update(self, index: Any, weight: NDArray, grad: Any, state: Any) -> None:
        dtype = widened(weight._data.dtype)
        weight[:] = weight.astype(dtype) + grad.astype(dtype) * self.rescale_grad
        weight.copyto(state)
