"""`mx.gluon.loss`: blocks that give one loss for each row of a batch."""

import math
from typing import Any

import numpy as np

from oarlock_mx._calling import missing_attribute
from oarlock_mx._operand import is_number
from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12


# Users' own losses import these two by name.
def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    weighted = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return weighted if weight is None else weighted * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """`weight` scales the loss. A `sample_weight`, given after the label, is broadcast over it before the mean."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if weight is not None and not is_number(weight):
            raise TypeError(f"weight must be a number, not {weight!r}. Pass an array as sample_weight in each call.")
        self._weight = weight
        self._batch_axis = batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _mean_of_rows(self, F: Any, losses: Any, sample_weight: Any) -> Any:
        return F.mean(_apply_weighting(F, losses, self._weight, sample_weight), axis=self._batch_axis, exclude=True)


class _ElementwiseLoss(Loss):
    """The label has a value for each of the prediction's, in any shape."""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def forward(self, pred: Any, *others: Any) -> Any:
        # Iterators give whole targets that float32 would round in a wider dtype.
        if others and isinstance(label := others[0], NDArray) and label.dtype in (np.int64, np.float64):
            others = (label.astype(pred.dtype, copy=False), *others[1:])
        return super().forward(pred, *others)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean_of_rows(F, self._losses(F, pred, F.reshape_like(label, pred)), sample_weight)


class L2Loss(_ElementwiseLoss):
    """(pred - label)² / 2"""

    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(pred - label) * 0.5


class L1Loss(_ElementwiseLoss):
    """|pred - label|"""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class HuberLoss(_ElementwiseLoss):
    """error² / (2 rho) up to an error of `rho`, and |error| - rho / 2 beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if rho <= 0:
            raise ValueError(f"rho must be positive, not {rho}.")
        self._rho = rho

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class HingeLoss(_ElementwiseLoss):
    """max(0, margin - pred * label), for labels of -1 and 1."""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """max(0, margin - pred * label)²"""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._losses(F, pred, label))


class LogisticLoss(_ElementwiseLoss):
    """log(1 + exp(-pred * label)), for labels of -1 and 1; or of 0 and 1 if `label_format` is "binary"."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format must be 'signed' or 'binary', not {label_format!r}.")
        self._label_format = label_format

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        positive = label if self._label_format == "binary" else (label + 1) * 0.5
        return positive * _softplus(F, -pred) + (1 - positive) * _softplus(F, pred)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """-(pos_weight * label * log(p) + (1 - label) * log(1 - p)); p is sigmoid(pred), or pred if `from_sigmoid`."""

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = F.reshape_like(label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + _TINY), -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        losses = _apply_weighting(F, label * if_true, None, pos_weight) + (1 - label) * if_false
        return self._mean_of_rows(F, losses, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """-log softmax(pred)[label]. Without `sparse_label`, labels are distributions; `from_logits` skips log softmax."""

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logarithms = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logarithms, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logarithms * F.reshape_like(label, pred), axis=self._axis, keepdims=True)
        return self._mean_of_rows(F, -likelihood, sample_weight)


class KLDivLoss(Loss):
    """The sum of label * (log(label) - pred). Without `from_logits`, pred goes through log softmax first."""

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logarithms = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        losses = _apply_weighting(F, (F.log(label + _TINY) - logarithms) * label, self._weight, sample_weight)
        return F.sum(losses, axis=self._batch_axis, exclude=True)


class TripletLoss(Loss):
    """max(0, ‖positive - pred‖² - ‖negative - pred‖² + margin)"""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(F.reshape_like(other, pred) - pred) for other in (positive, negative))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight)


class CosineEmbeddingLoss(Loss):
    """1 - cos(input1, input2) where the label is 1, and max(0, cos - margin) where it is -1. Its shape is (rows, 1)."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = F.reshape_like(input1, input2)
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine, label = (F.reshape(part, shape=(-1, 1)) for part in (F.sum(input1 * input2, axis=-1) / lengths, label))
        losses = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, losses, self._weight, sample_weight)


class CTCLoss(Loss):
    """Connectionist temporal classification, on scores before the softmax. The last class is the blank.

    Without `label_lengths`, labels are filled up with -1.
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC"):
            raise ValueError(f"layout must be 'NTC' or 'TNC', not {layout!r}.")
        if label_layout not in ("NT", "TN"):
            raise ValueError(f"label_layout must be 'NT' or 'TN', not {label_layout!r}.")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        losses = F.CTCLoss(
            pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1),
            label if self._label_layout == "NT" else F.swapaxes(label, 0, 1),
            *(lengths for lengths in (pred_lengths, label_lengths) if lengths is not None),
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, losses, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """The mean, over the whole batch, of rate - target * log(rate). With `from_logits`, pred is log(rate).

    `compute_full` adds Stirling's approximation of log(target!) for targets above 1.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        target = F.reshape_like(target, pred)
        rate, logarithm = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        losses = rate - target * logarithm
        if self._compute_full:
            count = F.maximum(target, 1)
            losses = losses + (target > 1) * ((count + 0.5) * F.log(count) - count + math.log(2 * math.pi) / 2)
        return F.mean(_apply_weighting(F, losses, self._weight, sample_weight))


class SDMLLoss(Loss):
    """Smoothed deep metric learning (Bonadiman et al., 2019): each row of x1 should be nearest to the same row of x2.

    It is the divergence of softmax(-distance²) from a target that spreads `smoothing_parameter` over the other rows.
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
        own = F.diag(F.diag(F.ones_like(distances)))
        others = F.broadcast_div(1 - own, F.maximum(F.sum(1 - own, axis=1, keepdims=True), 1))
        target = F.BlockGrad(own * (1 - self.smoothing_parameter) + others * self.smoothing_parameter)
        losses = target * (F.log(target + _TINY) - F.log_softmax(-distances, axis=1))
        return _apply_weighting(F, F.sum(losses, axis=1), self._weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss
__getattr__ = missing_attribute(__name__)
