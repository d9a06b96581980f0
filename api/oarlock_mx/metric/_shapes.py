"""Reading an output beside its label: as class scores, as classes, or as the probability of class 1."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array

_SUM_TOLERANCE = 1e-2
"""How far from 1 a row of probabilities may add up, which must allow for half precision."""


def mismatch(metric: str, label: np.ndarray, pred: np.ndarray, rule: str) -> ValueError:
    return ValueError(
        f"Metric {metric!r} needs {rule}, but the label has shape {label.shape} and the output {pred.shape}."
    )


def lines_up(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one shape is the other with neighbouring axes merged, so that their values pair up in order."""
    coarse, fine = sorted(({1, *np.cumprod(shape, dtype=np.int64).tolist()} for shape in (one, other)), key=len)
    return coarse <= fine and np.prod(one) == np.prod(other)


def rows_of_scores(metric: str, label: np.ndarray, pred: np.ndarray, axis: int) -> np.ndarray:
    """`pred`, whose classes lie along `axis`, as a matrix with a row for each value of `label`."""
    check_scores(metric, label, pred, axis)
    return np.moveaxis(pred, axis, -1).reshape(label.size, -1)


def check_scores(metric: str, label: Array, pred: Array, axis: int) -> None:
    others = list(pred.shape)
    if not -pred.ndim <= axis < pred.ndim or others.pop(axis) < 2 or not lines_up(label.shape, tuple(others)):
        raise mismatch(metric, label, pred, f"one label for each set of two or more class scores along axis {axis}")


def best_classes(xp: Any, scores: Array, labels: object = None) -> Array:
    """Of each row, or -1 for one with a NaN, which is what argmax finds there."""
    chosen = scores.argmax(axis=1)
    return xp.where(xp.isnan(scores[xp.arange(len(scores)), chosen]), -1, chosen)


def classes(metric: str, label: np.ndarray, pred: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vectors of the true classes, of the chosen ones, and of whether a choice was made: a NaN makes none."""
    if not lines_up(label.shape, pred.shape):
        chosen = best_classes(np, rows_of_scores(metric, label, pred, axis))
        return whole(label), chosen, chosen >= 0
    is_number = ~np.isnan(pred).reshape(-1)
    values = pred.reshape(-1)[is_number]
    if (values == whole(values)).all():
        return whole(label), whole(pred), is_number
    if _is_distribution(label.reshape(pred.shape), axis):
        if _is_distribution(pred, axis):
            return classes(metric, label.reshape(pred.shape).argmax(axis=axis), pred, axis)
    elif np.isin(label, (-1, 0, 1)).all() and ((values >= 0) & (values <= 1)).all():
        return whole(label), (pred > 0.5).astype(np.int64).reshape(-1), is_number
    rule = (
        "class scores, whole classes, or probabilities beside labels of 0 and 1 (to score a regression, choose 'mse')"
    )
    raise mismatch(metric, label, pred, rule)


def are_measurements(label: np.ndarray, pred: np.ndarray, axis: int) -> bool:
    """Whether the labels are a regression's, which have no classes at all."""
    if not lines_up(label.shape, pred.shape) or _is_distribution(label.reshape(pred.shape), axis):
        return False
    return bool((np.abs(label.reshape(-1) - whole(label)) > 0).any()) if label.dtype.kind not in "iub" else False


def whole(values: np.ndarray) -> np.ndarray:
    """Flat, and without fractions. Integers do not pass through floats, which would round them."""
    return (values if values.dtype.kind in "iub" else np.trunc(values.astype(np.float64))).reshape(-1)


def _is_distribution(values: np.ndarray, axis: int) -> bool:
    if not -values.ndim <= axis < values.ndim or values.ndim < 2 or values.shape[axis] < 2:
        return False
    return not ((values < 0).any() or (np.abs(values.sum(axis=axis, dtype=np.float64) - 1) > _SUM_TOLERANCE).any())
