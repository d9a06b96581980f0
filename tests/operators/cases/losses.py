import numpy as np
from scipy.special import log_softmax

from tests.operators.case import Case, Draw, given, indices, spread


def cross_entropy(scale=1.0, axis=-1, smoothing=0.0, ignored=None):
    def objective(data, label):
        logs = np.moveaxis(log_softmax(data, axis), axis, -1).reshape(label.size, -1)
        label, classes = label.reshape(-1, 1), logs.shape[1]
        target = np.where(label == np.arange(classes), 1 - smoothing, smoothing / (classes - 1))
        return -scale * np.sum(logs * target * (label != ignored))

    return objective


def probabilities(shape, axis):
    return Draw(lambda rng: np.exp(log_softmax(rng.normal(size=shape), axis)).astype("float32"), exact=True)


def targets(shape):
    return Draw(lambda rng: rng.uniform(0, 1, shape).astype("float32"), exact=True)


def regression(loss, scale):
    return lambda data, label: scale * np.sum(loss(data, label.reshape(data.shape)))


def squared(data, label):
    return (data - label) ** 2 / 2


def hinge(margin, scale, power):
    def objective(data, label):
        side = np.where(label[:, None] == np.arange(data.shape[1]), 1, -1)
        return scale * np.sum(np.maximum(margin - side * data, 0) ** power)

    return objective


FOUR = given([2, 0, 1, 2])
SOME_IGNORED = given([[0, -1, 2, 1], [-1, -1, 1, 0]])
IGNORING = {"use_ignore": True}

CASES = [
    Case("SoftmaxOutput", (4, 3), FOUR).loss(cross_entropy()),
    Case("Softmax", (4, 3), FOUR, grad_scale=3, normalization="batch").loss(cross_entropy(3 / 4)),
    Case("SoftmaxOutput", (4, 3), FOUR, ignore_label=2, normalization="valid").loss(cross_entropy(1 / 2)),
    Case("SoftmaxOutput", (4, 3), FOUR, ignore_label=2, **IGNORING).loss(cross_entropy(ignored=2)),
    Case("SoftmaxOutput", (2, 3), given([-1, -1]), normalization="valid", **IGNORING).loss(lambda data, label: 0.0),
    Case("SoftmaxOutput", (4, 3), FOUR, smooth_alpha=0.2).loss(cross_entropy(smoothing=0.2)),
    Case("SoftmaxOutput", (4, 3), FOUR, smooth_alpha=0.2, ignore_label=0, **IGNORING).loss(
        cross_entropy(smoothing=0.2, ignored=0)
    ),
    Case("SoftmaxOutput", (4, 1, 3), indices((4, 1), 3)).loss(cross_entropy()),
    Case("SoftmaxOutput", (4, 3, 1, 1), FOUR).loss(cross_entropy(axis=1)).differs("MXNet wants labels of (4, 3, 1)"),
    Case("SoftmaxOutput", (4, 3), indices((4,), 3, dtype="uint8"), **IGNORING)
    .loss(cross_entropy())
    .differs("MXNet wants labels of the data's dtype"),
    *(
        Case("SoftmaxOutput", (2, 4, 3), SOME_IGNORED, preserve_shape=True, normalization=kind, **IGNORING).loss(
            cross_entropy(scale, ignored=-1)
        )
        for kind, scale in (("null", 1), ("batch", 1 / 8), ("valid", 1 / 5))
    ),
    *(
        Case("SoftmaxOutput", (2, 3, 2, 2), SOME_IGNORED, multi_output=True, normalization=kind, **IGNORING).loss(
            cross_entropy(scale, axis=1, ignored=-1)
        )
        for kind, scale in (("null", 1 / 4), ("batch", 1 / 8), ("valid", 1 / 5))
    ),
    *(
        Case("SoftmaxOutput", (2, 3, 2, 4), indices(shape, 3), multi_output=True).loss(cross_entropy(1 / 8, axis=1))
        for shape in ((2, 8), (2, 2, 4), (2, 1, 2, 4))
    ),
    Case("SoftmaxOutput", (4, 3), FOUR, multi_output=True, smooth_alpha=0.2).loss(cross_entropy()),
    Case("SoftmaxOutput", (4, 3), probabilities((4, 3), 1), grad_scale=2, normalization="batch").loss(
        lambda data, label: -2 * np.sum(label * log_softmax(data, 1))
    ),
    Case("SoftmaxOutput", (2, 3, 4), probabilities((2, 3, 4), 1), multi_output=True).loss(
        lambda data, label: -np.sum(label * log_softmax(data, 1))
    ),
    Case("LinearRegressionOutput", (4, 3), targets((4, 3)), grad_scale=2).loss(regression(squared, 2 / 3)),
    Case("LinearRegressionOutput", (4, 1), targets((4,))).loss(regression(squared, 1)),
    Case("LinearRegressionOutput", (4, 2, 3), targets((4, 6))).loss(regression(squared, 1 / 6)),
    Case("LogisticRegressionOutput", (4, 3), targets((4, 3))).loss(
        regression(lambda data, label: np.logaddexp(0, data) - label * data, 1 / 3)
    ),
    Case("MAERegressionOutput", (4, 3), targets((4, 3))).loss(regression(lambda data, label: abs(data - label), 1 / 3)),
    Case("SVMOutput", (4, 3), FOUR).loss(hinge(1, 1, 2)),
    Case("SVMOutput", (4, 3), FOUR, margin=0.5, regularization_coefficient=3, use_linear=True).loss(hinge(0.5, 3, 1)),
    Case("MakeLoss", (4, 3), grad_scale=2).loss(lambda data: 2 * data.sum()),
    Case("MakeLoss", (4, 3), normalization="batch").loss(lambda data: data.sum() / 4),
    Case("MakeLoss", (4, 3), normalization="valid", valid_thresh=1).loss(lambda data: data.sum() / (data > 1).sum()),
    Case("MakeLoss", spread((4,), -2, -1), normalization="valid").loss(np.sum),
    Case("make_loss", (4, 3)).loss(np.sum),
]
