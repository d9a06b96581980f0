import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

rng = np.random.default_rng(0)
CLASSES = rng.integers(0, 5, 24), rng.dirichlet(np.ones(5), 24)
BINARY = rng.integers(0, 2, 24), rng.dirichlet(np.ones(2), 24)
PIXELS = rng.integers(0, 3, (24, 2, 4)), rng.random((24, 3, 2, 4))
WORDS = rng.integers(0, 5, (24, 3)), rng.dirichlet(np.ones(5), (24, 3))
VALUES = rng.normal(size=(24, 3)), rng.normal(size=(24, 3))
COLUMN = rng.normal(size=24), rng.normal(size=(24, 1))


def scored(mx, name, options, arrays, cuts):
    metric = mx.metric.create(name, **options)
    for label, pred in zip(*(np.split(array, cuts) for array in arrays)):
        metric.reset_local()
        metric.update([mx.nd.array(label)], [mx.nd.array(pred)])
    return [(name, float(value)) for name, value in metric.get_name_value() + metric.get_global_name_value()]


@pytest.mark.parametrize(
    ("name", "options", "arrays"),
    [
        ("acc", {}, CLASSES),
        ("accuracy", {"name": "pixels"}, PIXELS),
        ("accuracy", {"axis": 2}, WORDS),
        ("accuracy", {}, (CLASSES[0], BINARY[0])),
        ("top_k_accuracy", {"top_k": 3}, CLASSES),
        ("top_k_acc", {"top_k": 2}, CLASSES),
        ("f1", {"average": "macro"}, BINARY),
        ("f1", {"average": "micro"}, BINARY),
        ("mcc", {"average": "macro"}, BINARY),
        ("mcc", {"average": "micro"}, BINARY),
        ("pcc", {}, CLASSES),
        ("pcc", {}, (CLASSES[0], BINARY[0])),
        ("perplexity", {"ignore_label": None}, CLASSES),
        ("perplexity", {"ignore_label": 0}, CLASSES),
        ("ce", {"eps": 0.1}, CLASSES),
        ("nll_loss", {}, CLASSES),
        ("pearsonr", {"average": "macro"}, VALUES),
        ("loss", {}, VALUES),
        (["acc", "ce"], {}, CLASSES),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else str(value),
)
def test_local_and_global_values_over_uneven_batches(agree, name, options, arrays):
    agree(scored, name, options, arrays, [7, 18])


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        *[(name, arrays) for name in ("mae", "mse", "rmse") for arrays in (VALUES, COLUMN, (COLUMN[0], VALUES[1]))],
        ("pearsonr", VALUES),
        ("f1", BINARY),
        ("mcc", BINARY),
    ],
)
def test_uneven_batches_give_what_mxnet_gives_for_one_batch(mxnet, name, arrays):
    assert_close(scored(mx, name, {}, arrays, [7, 18])[-1], mxnet(scored, name, {}, arrays, [])[-1])


def test_names_choose_and_order_the_arrays(agree):
    def run(mx, first, second):
        labels = {"b_label": mx.nd.array(second[0]), "a_label": mx.nd.array(first[0])}
        outputs = {"a_output": mx.nd.array(first[1]), "b_output": mx.nd.array(second[1])}
        both = mx.metric.Accuracy(output_names=["a_output", "b_output"], label_names=["a_label", "b_label"])
        one = mx.metric.CompositeEvalMetric(["acc", "f1"], output_names=["b_output"], label_names=["b_label"])
        metric = mx.metric.create([both, one])
        metric.update_dict(labels, outputs)
        return metric.get()

    agree(run, CLASSES, BINARY)


def test_functions_and_subclasses(agree):
    def run(mx, label, pred):
        def hits(label, pred):
            return (pred.argmax(1) == label).sum(), len(label)

        class Largest(mx.metric.EvalMetric):
            def __init__(self):
                super().__init__("largest", axis=1)

            def update(self, labels, preds):
                labels, preds = mx.metric.check_label_shapes(labels, preds, True)
                self.sum_metric += float(preds[0].asnumpy().max())
                self.num_inst += 1

        metric = mx.metric.create([hits, lambda label, pred: pred.mean(), mx.metric.np(hits, "named"), Largest()])
        empty = str(metric)
        for _ in range(2):
            metric.update([mx.nd.array(label)], [mx.nd.array(pred)])
        return empty, metric.get(), metric.get_global(), metric.get_metric(3).get_config()

    agree(run, *CLASSES)


@pytest.mark.parametrize("name", ["acc", "ce", "nll_loss", "mae", "rmse", "loss", ["acc", "mse"]], ids=str)
def test_configs(agree, name):
    def config(mx, name):
        return mx.metric.create(name, output_names=["out"]).get_config()

    agree(config, name)
