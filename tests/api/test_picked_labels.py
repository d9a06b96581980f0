"""A job refuses the labels that Gluon's cross-entropy would clip, unless the model leaves their rows out."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_mx import sym

ENTROPY = mx.gluon.loss.SoftmaxCrossEntropyLoss()


def check(loss, labels, weights=None, rows=None):
    feeds = {"data": np.zeros((len(labels), 2), "float32"), "classes": np.array(labels)}
    feeds |= {} if weights is None else {"weights": np.array(weights).reshape(-1, 1)}
    scores = sym.FullyConnected(sym.var("data"), num_hidden=3)
    graph = sym.MakeLoss(loss(scores, *map(sym.var, list(feeds)[1:])))._graph
    ModelSpecs(graph, {name: (2, *values.shape[1:]) for name, values in feeds.items()}, []).check_values(feeds, rows)


@pytest.mark.parametrize("label", [3, -1, 0.5, np.nan])
@pytest.mark.parametrize(
    "loss",
    [
        ENTROPY,
        lambda scores, classes: ENTROPY(scores, classes.reshape((2, 1))).mean(),
        lambda scores, classes: -sym.log(sym.pick(scores.softmax(), classes)),
        lambda scores, classes: -sym.batch_take(scores.log_softmax(), classes),
    ],
)
def test_a_label_out_of_range_is_named_with_its_row(loss, label):
    check(loss, [0, 1, 2, 2, 0])
    with pytest.raises(ValueError, match=f"'classes' is {label:g} in row 4, but .* from 0 to 2"):
        check(loss, [0, 1, 2, 2, label])
    with pytest.raises(ValueError, match="in row 70"):
        check(loss, [0, label], rows=np.array([5, 70]))


def test_labels_are_checked_as_the_model_computes_them():
    def counted_from_one(scores, classes):
        return ENTROPY(scores, classes - 1)

    check(counted_from_one, [1, 2, 3])
    with pytest.raises(ValueError, match="computed from 'classes' is -1 in row 1"):
        check(counted_from_one, [1, 0, 3])


@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, classes: ENTROPY(scores, classes, (classes != -1).expand_dims(1)),
        lambda scores, classes: (ENTROPY(scores, classes) * (classes >= 0)).sum() / (classes >= 0).sum(),
        lambda scores, classes: sym.where(classes < 0, sym.zeros_like(classes), ENTROPY(scores, classes)),
    ],
)
def test_a_label_that_the_model_masks_may_be_out_of_range(loss):
    check(loss, [0, -1, -1, 2])
    with pytest.raises(ValueError, match="is 3 in row 3"):
        check(loss, [0, 1, -1, 3])


def test_so_may_one_whose_weight_in_the_data_is_zero():
    check(ENTROPY, [255, 1], [0, 1])
    with pytest.raises(ValueError, match="is 255 in row 0"):
        check(ENTROPY, [255, 1], [1, 0])
