"""`mx.optimizer.contrib`."""

from typing import Any

from oarlock_mx._calling import missing_attribute
from oarlock_mx.ndarray.creation import zeros
from oarlock_mx.ndarray.ndarray import NDArray, invoke
from oarlock_mx.optimizer._base import Optimizer, bound_or, register, require_numbers

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(Optimizer):
    """AdaGrad with one rate for each row of a matrix, as for embeddings. It has no weight decay."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_numbers(eps=eps)
        self.float_stable_eps = eps

    def create_state(self, index: Any, weight: NDArray) -> NDArray:
        if weight.ndim != 2:
            raise ValueError(
                f"GroupAdaGrad updates matrices, but {self.idx2name.get(index, index)!r} has shape {weight.shape}."
            )
        return zeros((len(weight), 1), weight.context, weight.dtype)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        if decay := self._get_wd(index):
            raise ValueError(f"GroupAdaGrad has no weight decay, but wd is {decay}. Set it to 0.")
        self._update_count(index)
        settings = {
            "lr": self._get_lr(index),
            "epsilon": self.float_stable_eps,
            "rescale_grad": self.rescale_grad,
            "clip_gradient": bound_or(self.clip_gradient, -1),
        }
        invoke("_contrib_group_adagrad_update", [weight, grad, state], {**settings, "out": weight})


__getattr__ = missing_attribute(__name__)
