import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx

ROWS = 20
rng = np.random.default_rng(0)
# Every value is exact in float16, so that no dtype changes the data.
CLASSES = rng.integers(0, 4, ROWS), rng.integers(1, 64, (ROWS, 4)) / 64
BINARY = rng.integers(0, 2, ROWS), rng.integers(1, 64, (ROWS, 2)) / 64
VALUES = rng.integers(0, 100, (ROWS, 3)), rng.integers(-900, 900, (ROWS, 3)) / 2

each_metric = pytest.mark.parametrize(
    ("name", "options", "arrays"),
    [
        pytest.param(name, options, arrays, id=name)
        for names, options, arrays in [
            (["acc", "ce", "nll_loss"], {}, CLASSES),
            (["top_k_acc"], {"top_k": 2}, CLASSES),
            (["perplexity"], {"ignore_label": 0}, CLASSES),
            (["f1", "mcc"], {}, BINARY),
            (["mae", "mse", "rmse", "pearsonr", "loss"], {}, VALUES),
        ]
        for name in names
    ],
)
cuts = st.lists(st.integers(0, ROWS), max_size=6).map(sorted)


def value_of(name, label, pred, **options):
    metric = mx.metric.create(name, **options)
    metric.update([np.asarray(label)], [np.asarray(pred)])
    return metric.get()[1]


def pieces(arrays, cuts):
    return [([label], [pred]) for label, pred in zip(*(np.split(array, cuts) for array in arrays))]


@each_metric
@given(cuts)
def test_any_split_of_the_rows_gives_the_same_value(name, options, arrays, cuts):
    metric = mx.metric.create(name, **options)
    for labels, preds in pieces(arrays, cuts):
        metric.update(labels, preds)
    assert metric.get()[1] == pytest.approx(value_of(name, *arrays, **options), rel=1e-10)


@each_metric
@given(cuts)
def test_tallies_add_up_and_leave_the_metric_alone(name, options, arrays, cuts):
    metric = mx.metric.create(name, **options)
    total = sum(metric._tally(labels, preds) for labels, preds in pieces(arrays, cuts))
    assert (total.dtype, metric.num_inst) == (np.float64, 0)
    metric._absorb(total)
    assert metric.get()[1] == pytest.approx(value_of(name, *arrays, **options), rel=1e-10)


@each_metric
def test_dtypes_and_devices_do_not_matter(name, options, arrays, ctx):
    for label_dtype in ("uint8", "int32", "int64", "float16", "float32", "float64"):
        for pred_dtype in ("float16", "bfloat16", "float32", "float64"):
            label, pred = mx.nd.array(arrays[0], mx.cpu(), label_dtype), mx.nd.array(arrays[1], ctx, pred_dtype)
            metric = mx.metric.create(name, **options)
            metric.update([label], [pred])
            assert metric.get()[1] == value_of(name, arrays[0], np.asarray(pred, np.float64), **options)


@each_metric
def test_reset_local_keeps_the_global_value_and_reset_does_not(name, options, arrays):
    metric = mx.metric.create(name, **options)
    first, second = pieces(arrays, [8])
    metric.update(*first)
    metric.reset_local()
    metric.update(*second)
    assert metric.get()[1] == pytest.approx(value_of(name, *second[0], *second[1], **options))
    assert metric.get_global()[1] == pytest.approx(value_of(name, *arrays, **options))
    metric.reset()
    assert math.isnan(metric.get()[1]) and math.isnan(metric.get_global()[1])
    metric.update(*second)
    assert metric.get_global() == metric.get()


@each_metric
def test_a_config_rebuilds_the_metric(name, options, arrays):
    original = mx.metric.create(name, name="renamed", **options)
    rebuilt = mx.metric.create(**original.get_config())
    assert (type(rebuilt), vars(rebuilt)) == (type(original), vars(original))


def test_macro_f1_is_the_mean_over_calls():
    metric = mx.metric.F1(average="macro")
    metric.update([np.array([1])], [np.array([[0, 1]])])
    metric.update([np.array([1, 1, 1])], [np.array([[1, 0]] * 3)])
    assert metric.get() == ("f1", 0.5)


def test_top_1_is_accuracy_even_with_ties():
    label, pred = [0, 1, 2, 1, -1], [[1, 1, 1], [1, 1, 1], [0, 1, 1], [0, 1, 1], [1, 0, 0]]
    assert value_of("top_k_acc", label, pred, top_k=1) == value_of("acc", label, pred) == 0.4


@pytest.mark.parametrize("name", ["acc", "top_k_acc", "f1", "mcc", "pcc"])
@pytest.mark.parametrize("pred", [np.full((2, 2), np.nan), [[np.nan, 0], [0, np.nan]], [[1, np.nan], [np.nan, 1]]])
def test_scores_with_a_nan_are_never_right(name, pred):
    assert not value_of(name, [0, 1], pred) > 0


@each_metric
def test_outputs_that_are_all_nan_score_nothing(name, options, arrays):
    value = value_of(name, arrays[0], arrays[1] * np.nan, **options)
    assert value <= 0 if name in ("acc", "top_k_acc", "f1", "mcc") else math.isnan(value)


@pytest.mark.parametrize("name", ["acc", "f1", "mcc", "pcc"])
@pytest.mark.parametrize("label_shape", [(ROWS,), (ROWS, 1)])
@pytest.mark.parametrize("pred_shape", [(ROWS,), (ROWS, 1)])
def test_one_value_for_each_label_is_a_class_or_a_probability(name, label_shape, pred_shape):
    label, chance = BINARY[0].reshape(label_shape), BINARY[1][:, 0]
    expected = value_of(name, label, np.stack([1 - chance, chance], axis=1))
    assert value_of(name, label, chance.reshape(pred_shape)) == expected
    assert value_of(name, label, (chance > 0.5).reshape(pred_shape)) == expected


def test_a_column_of_probabilities_is_scored():
    assert value_of("acc", [1, 1, 1, 0], [[0.9], [0.8], [0.7], [0.1]]) == 1
    assert value_of("acc", [1, 0], [0.9, np.nan]) == 0.5


def test_one_hot_and_soft_labels_name_their_likeliest_class():
    pred = [[0.2, 0.45, 0.35], [0.1, 0.2, 0.7]]
    assert value_of("acc", [[0, 1, 0], [1, 0, 0]], pred) == value_of("acc", [[0.1, 0.9, 0], [0.6, 0, 0.4]], pred) == 0.5


def test_a_regression_has_no_accuracy():
    assert math.isnan(value_of("acc", [0.3, 0.6], [[0.1], [0.9]]))


def test_large_integer_labels_stay_exact():
    label, pred = [2**53 + 1, 2**53], [2**53, 2**53]
    assert value_of("acc", label, pred) == value_of("mae", label, pred) == 0.5


@each_metric
def test_transposed_labels_are_refused(name, options, arrays):
    label, pred = arrays
    if name == "loss":
        return
    if label.ndim == 1:
        label, pred = label.reshape(4, 5), np.moveaxis(pred.reshape(4, 5, -1), -1, 2 if name == "perplexity" else 1)
    value_of(name, label, pred, **options)
    with pytest.raises(ValueError, match="the label has shape"):
        value_of(name, label.T, pred, **options)


def test_cross_entropy_leaves_out_unlabelled_rows():
    assert value_of("ce", [0, -1], [[0.5, 0.5], [0.9, 0.1]]) == pytest.approx(math.log(2))


def test_perplexity_of_sequences_skips_the_padding():
    assert value_of("perplexity", [[1, 0]], [[[0.75, 0.25], [0.5, 0.5]]], ignore_label=0) == pytest.approx(4)


def test_errors_never_broadcast_across_rows():
    assert value_of("mae", [1, 2, 3], np.reshape([1, 2, 3], (3, 1, 1))) == 0


def test_a_constant_output_has_no_correlation():
    assert math.isnan(value_of("pearsonr", np.arange(1000), np.full(1000, 0.1)))


def test_loss_needs_no_labels():
    metric = mx.metric.Loss()
    metric.update(None, mx.nd.array([1, 2, 6]))
    assert metric.get() == ("loss", 3)


def test_a_functions_float16_results_are_summed_in_full_precision():
    metric = mx.metric.np(lambda label, pred: pred.sum())
    for _ in range(100):
        metric.update([np.zeros(1)], [np.float16([1000])])
    assert metric.get() == ("custom(<lambda>)", 1000)


def test_a_subclass_of_accuracy_may_keep_the_totals_itself():
    class ThirdTask(mx.metric.Accuracy):
        def update(self, labels, preds):
            self.sum_metric += (preds[3].asnumpy().argmax(1) == labels[2].asnumpy()).sum()
            self.num_inst += len(labels[2])

    metric = ThirdTask()
    metric.update([None, None, mx.nd.array([1, 0])], [None, None, None, mx.nd.array([[0, 1], [0, 1]])])
    assert metric.get() == metric.get_global() == ("accuracy", 0.5)


def test_a_subclass_may_keep_totals_for_each_task():
    class Tasks(mx.metric.EvalMetric):
        def reset(self):
            self.sum_metric, self.num_inst = [0, 0], [0, 0]

        def update(self, labels, preds):
            for task, pred in enumerate(preds):
                self.sum_metric[task] += pred
                self.num_inst[task] += 1

        def get(self):
            return ["a", "b"], [total / count for total, count in zip(self.sum_metric, self.num_inst)]

    metric = mx.metric.create([Tasks("tasks")])
    metric.update(None, [9, 9])
    metric.reset_local()
    metric.update(None, [1, 2])
    assert metric.get_name_value() == metric.get_global_name_value() == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: value_of("acc", [0, 1, 0], np.ones((2, 4))), r"'accuracy' .* \(3,\) .* \(2, 4\)"),
        (lambda: value_of("acc", [0, 1], np.ones((2, 4)), axis=2), "axis 2"),
        (lambda: value_of("acc", [1, 0], [[2.5], [-1.5]]), "probabilities beside labels of 0 and 1"),
        (lambda: value_of("acc", [[0, 1]], [[0.1, 0.3]]), "whole classes"),
        (lambda: value_of("ce", [0, 0], [[0.1], [0.3]]), "two or more class scores"),
        (lambda: value_of("top_k_acc", [0, 1], [[0.1], [0.3]], top_k=2), "two or more class scores"),
        (lambda: value_of("ce", [4], np.ones((1, 4))), "label 4 for an output of 4 classes"),
        (lambda: value_of("perplexity", [-1], np.ones((1, 4))), "label -1"),
        (lambda: value_of("f1", [0, 2], np.ones((2, 2))), "two classes"),
        (lambda: value_of("mse", np.ones((2, 3)), np.ones((2, 4))), r"\(2, 3\) .* \(2, 4\)"),
        (lambda: value_of(lambda label, pred: None, [1], [1]), "returned None"),
        (lambda: mx.metric.MAE().update([np.ones(1)], [np.ones(1)] * 2), "1 label.* 2 output.* output_names"),
        (lambda: mx.metric.MAE(output_names=["a"]).update_dict({}, {"b": 0}), r"output 'a', but there are \['b'\]"),
        (lambda: mx.metric.MAE(output_names="a"), "list of names"),
        (lambda: mx.metric.F1(average="weighted"), "'weighted'"),
        (lambda: mx.metric.TopKAccuracy(0), "top_k"),
        (lambda: mx.metric.create("auc"), "'auc'.*accuracy"),
        (lambda: mx.metric.create("acc", top_k=2), "no option 'top_k'"),
        (lambda: mx.metric.create(mx.metric.F1), r"F1\(\)"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
