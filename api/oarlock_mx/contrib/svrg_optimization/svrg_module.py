"""A Module whose gradients are corrected by those at a snapshot of its weights."""

from typing import Any

from oarlock_mx.base import MXNetError
from oarlock_mx.module.module import Module
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["SVRGModule"]


class SVRGModule(Module):
    """An update uses the batch's gradient, minus the batch's at the snapshot, plus the mean of all at the snapshot.

    `update_full_grads` takes the snapshot. `fit` calls it every `update_freq` epochs.
    """

    def __init__(self, symbol: Any, *args: Any, update_freq: int | None = None, **kwargs: Any) -> None:
        if not isinstance(update_freq, int):
            raise TypeError(f"update_freq must be a whole number of epochs, not {update_freq!r}.")
        if update_freq < 1:
            raise ValueError(f"update_freq must be positive, not {update_freq}.")
        super().__init__(symbol, *args, **kwargs)
        self.update_freq = update_freq
        self._mod_aux = Module(symbol, *args, **kwargs)
        self._full_grads: list[NDArray] | None = None

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        super().bind(data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
        if for_training:
            self._mod_aux.bind(data_shapes, label_shapes, force_rebind=force_rebind, grad_req=grad_req)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        super().forward(data_batch, is_train)
        if self._full_grads is not None and (self.for_training if is_train is None else is_train):
            self._mod_aux.forward(data_batch, is_train=True)

    def backward(self, out_grads: Any = None) -> None:
        super().backward(out_grads)
        if self._full_grads is not None:
            self._mod_aux.backward(out_grads)

    def update(self) -> None:
        """Before the first snapshot it is a plain update."""
        if self._full_grads is not None:
            for grad, at_snapshot, full in zip(_gradients(self), _gradients(self._mod_aux), self._full_grads):
                grad += full - at_snapshot
        super().update()

    def update_full_grads(self, train_data: Any) -> None:
        """Take a snapshot of the weights, and the mean gradient of a batch there. It uses `train_data` up."""
        self._mod_aux.set_params(*self.get_params())
        train_data.reset()
        totals: list[NDArray] = []
        batches = 0.0
        for batch in train_data:
            self._mod_aux.forward_backward(batch)
            grads = _gradients(self._mod_aux)
            totals = [total + grad for total, grad in zip(totals, grads)] or [grad.copy() for grad in grads]
            batches += 1 - (batch.pad or 0) / train_data.batch_size
        if not batches:
            raise MXNetError("train_data gave no batches to take the full gradient over.")
        self._full_grads = [total / batches for total in totals]

    def _begin_epoch(self, finished: int, train_data: Any) -> None:
        if finished % self.update_freq == 0:
            self.update_full_grads(train_data)
            train_data.reset()


def _gradients(module: Module) -> list[NDArray]:
    return [grad for copies in module._exec_group.grad_arrays for grad in copies if grad is not None]
