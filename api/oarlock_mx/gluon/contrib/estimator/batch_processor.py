"""What an Estimator does with one batch."""

from typing import Any

from oarlock_mx import autograd
from oarlock_mx.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]


class BatchProcessor:
    """Subclass it for batches that are not (data, label). Both methods give the data, labels, outputs and losses.

    Each of the four is a list, with one for each context.
    """

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> tuple[Any, Any]:
        return split_and_load(batch[0], ctx, batch_axis), split_and_load(batch[1], ctx, batch_axis)

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> tuple[Any, Any, Any, Any]:
        data, labels = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        outputs = list(map(estimator.val_net, data))
        return data, labels, outputs, list(map(estimator.val_loss, outputs, labels))

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> tuple[Any, Any, Any, Any]:
        """Runs forward and backward. A GradientUpdateHandler takes the step."""
        data, labels = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            outputs = list(map(estimator.net, data))
            losses = list(map(estimator.loss, outputs, labels))
        for loss in losses:
            loss.backward()
        return data, labels, outputs, losses
