"""What a model job computes. The loop runs in this process, as a job's only worker."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.parallel.group import split_evenly
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define, passing_through
from tests.support.training import fit


@given(count=st.integers(0, 100), parts=st.integers(1, 20))
def test_batches_split_as_array_split_does(count, parts):
    assert [list(part) for part in split_evenly(count, parts)] == [list(p) for p in np.array_split(range(count), parts)]


@pytest.mark.parametrize(("count", "shards"), [(3, 4), (6, 4), (31, 8)])
def test_the_update_is_that_of_the_whole_batch_however_it_splits(count, shards, ctx):
    whole, split = (fit(jobs.classifier(), jobs.rows(count), count, shards=n, epochs=2) for n in (1, shards))
    assert_close(split.params, whole.params, 1e-6)


def test_a_short_last_batch_is_trained_unpadded_and_rescaled_by_its_own_size(ctx):
    data, labels = jobs.rows(10)
    weight = np.random.default_rng(1).normal(size=(3, 4))
    result = fit(
        jobs.classifier(),
        (data, labels),
        4,
        shards=3,
        params={"layer_weight": weight},
        optimizer_params={"learning_rate": 0.5},
    )
    bias = np.zeros(3)
    for batch in (slice(0, 4), slice(4, 8), slice(8, 10)):
        scores = np.exp(data[batch] @ weight.T + bias)
        grad = (scores / scores.sum(axis=1, keepdims=True) - np.eye(3)[labels[batch]]) / len(scores)
        weight, bias = weight - 0.5 * grad.T @ data[batch], bias - 0.5 * grad.sum(axis=0)
    assert_close(result.params, {"layer_weight": weight, "layer_bias": bias}, dtypes=False)


def test_each_epoch_takes_every_row_once_in_an_order_that_only_the_seed_decides():
    def orders(**settings):
        seen = []
        record = passing_through(lambda phase, _, data: phase == "forward" and seen.extend(data.asnumpy()[:, 0]))
        net = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(record(mx.sym.Variable("data")), num_hidden=1))
        fit(net, (np.arange(9.0)[:, None], np.zeros(9)), epochs=2, shuffle=True, **settings)
        return seen[:9], seen[9:]

    first, second = orders(batch_size=4, shards=2)
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second
    assert orders(batch_size=5) == (first, second) != orders(batch_size=5, seed=1)


def test_exported_states_are_the_mean_over_the_shards_that_had_rows(ctx):
    norm = mx.sym.BatchNorm(mx.sym.Variable("data"), momentum=0, name="norm")
    net = mx.sym.LinearRegressionOutput(norm)
    data = np.array([[1.0], [3.0], [8.0]])
    assert fit(net, (data, data), 3, shards=2).params["norm_moving_mean"] == pytest.approx([(2 + 8) / 2])
    assert fit(net, (data, data), 3, shards=5).params["norm_moving_mean"] == pytest.approx([4])


def test_a_fixed_gamma_and_a_zero_lr_mult_stay_as_they_began(ctx):
    net = jobs.classifier(lambda hidden: mx.sym.BatchNorm(hidden, fix_gamma=True, name="norm"))
    start = {"layer_weight": np.full((3, 4), 0.25, "f") + np.eye(3, 4, dtype="f")}
    params = fit(net, jobs.rows(), 8, params=start, optimizer_params={"wd": 0.1, "lr_mult": {"layer_weight": 0}}).params
    assert_close([params["layer_weight"], params["norm_gamma"]], [start["layer_weight"], np.ones(3, "f")], 0)
    assert params["norm_beta"].any()


@pytest.mark.parametrize("name", ["sgd", "nag", "adam", "adamw"])
def test_the_flat_update_equals_the_optimizers_own_on_each_weight(name, ctx):
    built_in = type(mx.optimizer.create(name))

    class OneByOne(built_in):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad, state)

    def params(kind):
        schedule = mx.lr_scheduler.MultiFactorScheduler([2, 4], 0.5)
        options = {"momentum": 0.8} if name in ("sgd", "nag") else {}
        optimizer = kind(learning_rate=0.1, wd=0.05, clip_gradient=0.2, lr_scheduler=schedule, **options)
        optimizer.set_lr_mult({"layer_bias": 3})
        return fit(jobs.classifier(), jobs.rows(), 8, epochs=2, optimizer=optimizer).params

    assert_close(params(built_in), params(OneByOne))


def fixed_predictions():
    """Its output is its input, as probabilities: the weight that it trains changes nothing."""
    data = mx.sym.Variable("data")
    return mx.sym.SoftmaxOutput(data + 0 * mx.sym.FullyConnected(data, num_hidden=2), name="softmax")


@pytest.mark.parametrize(("batch_size", "shards"), [(4, 1), (4, 2), (2, 1), (10, 3)])
def test_metrics_count_each_row_once_however_they_are_batched(batch_size, shards):
    labels = np.array([0, 1, 1, 1, 0, 1, 0, 0, 1, 1])
    data = np.eye(2)[np.where(np.arange(10) < 2, 1 - labels, labels)]
    result = fit(
        fixed_predictions(), (data, labels), batch_size, shards=shards, validation=(data, labels), metrics=["acc", "f1"]
    )
    assert result.train == result.validation == pytest.approx({"accuracy": 0.8, "f1": 5 / 6})


def two_heads():
    data = mx.sym.Variable("data")
    unused = 0 * mx.sym.FullyConnected(data, num_hidden=2)
    heads = [mx.sym.SoftmaxOutput(sign * data + unused, name=name) for sign, name in ((1, "age"), (-1, "mood"))]
    return mx.sym.Group([mx.sym.BlockGrad(data), *heads])


def test_labels_meet_their_heads_by_name_in_whatever_order_they_come():
    labels = np.array([0, 1, 1, 0])
    train = (np.eye(2)[labels], {"mood_label": 1 - labels, "age_label": labels})
    only_mood = mx.metric.Accuracy(name="mood", output_names=["mood_output"])
    assert fit(two_heads(), train, 4, metrics=["acc", only_mood]).train == {"accuracy": 1, "mood": 1}


@pytest.mark.parametrize("label_dtype", ["uint8", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("net_dtype", ["float16", "float32", "float64"])
def test_a_users_metric_gets_host_arrays_that_compare_whatever_the_dtypes(net_dtype, label_dtype, ctx):
    class MoodAccuracy(mx.metric.EvalMetric):
        def __init__(self):
            super().__init__("mood", axis=1)

        def update(self, labels, preds):
            assert {array.context for array in labels + preds} == {mx.current_context()} == {mx.cpu()}
            self.sum_metric += (mx.nd.argmax(preds[2], axis=1) == labels[1]).sum().asscalar()
            self.num_inst += len(labels[1])

    net = two_heads()(data=mx.sym.Cast(mx.sym.Variable("image"), dtype=net_dtype))
    labels = np.array([0, 1, 1, 0, 1], label_dtype)
    train = (np.eye(2)[labels.astype(int)], {"age_label": labels, "mood_label": labels[::-1]})
    assert fit(net, train, 3, shards=2, metrics=[MoodAccuracy(), "acc"]).train == {"mood": 0.8, "accuracy": 0.9}


def test_half_precision_weights_follow_a_float32_master_copy(ctx):
    data = mx.sym.Cast(mx.sym.Variable("data"), dtype="float16")
    net = mx.sym.MakeLoss(mx.sym.FullyConnected(data, num_hidden=1, no_bias=True, name="layer"))
    # Each step is a tenth of float16's spacing at 1, so alone it would be rounded away.
    options = {"optimizer_params": {"learning_rate": 5e-5}, "initializer": mx.init.One()}
    weight = fit(net, np.ones((200, 1)), 1, **options).params["layer_weight"]
    assert (weight.dtype, weight.item()) == (np.float16, pytest.approx(0.99, abs=5e-4))


def test_each_shard_has_its_own_operator_whose_states_start_at_zero():
    def forward(op, is_train, req, in_data, out_data, aux):
        op.calls = getattr(op, "calls", 0) + 1
        aux[0][:] = aux[0] + op.calls
        op.assign(out_data[0], req[0], in_data[0])

    counter = define(forward, None, aux=["total"], infer_shape=lambda prop, given: (given, given, [(1,)]))
    net = jobs.classifier(lambda hidden: counter(hidden, name="count"))
    assert fit(net, jobs.rows(24), 8, shards=2).params["count_total"] == 1 + 2 + 3


def test_a_source_reads_only_with_the_rng_that_it_is_given_and_may_change_shapes():
    class Scenes:
        def __len__(self):
            return 20

        def read(self, indices, rng):
            side = rng.integers(3, 9)
            return {"data": rng.normal(size=(len(indices), 3, side, side)), "softmax_label": indices % 3}

    pooled = mx.sym.Pooling(mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=3), global_pool=True)
    net = mx.sym.SoftmaxOutput(mx.sym.Flatten(pooled), name="softmax")
    first, again, other = (fit(net, Scenes(), 6, shards=2, seed=seed).params for seed in (0, 0, 1))
    assert_close(first, again, 0)
    assert not np.array_equal(*(next(iter(params.values())) for params in (first, other)))


def test_a_sources_bad_label_is_named_with_its_row():
    class Mislabelled:
        def __len__(self):
            return 20

        def read(self, indices, rng):
            return {"data": np.ones((len(indices), 4)), "softmax_label": np.where(indices == 17, 3, 0)}

    with pytest.raises(
        ValueError, match=r"'softmax_label' is 3 in row 17, but SoftmaxOutput 'softmax' takes .* 0 to 2"
    ):
        fit(jobs.classifier(), Mislabelled(), 4, shuffle=True)


def test_each_metric_scores_only_the_heads_that_suit_it():
    data = mx.sym.Variable("data")
    value = mx.sym.sum(data, axis=1) + 0 * mx.sym.sum(mx.sym.FullyConnected(data, num_hidden=1), axis=1)
    net = mx.sym.Group([fixed_predictions(), mx.sym.LinearRegressionOutput(value, name="size")])
    train = (np.eye(2), {"softmax_label": [0, 0], "size_label": [1, 4]})
    assert fit(net, train, 2, metrics=["acc", "mse"]).train == {"accuracy": 0.5, "mse": 4.5}


def test_weights_that_are_no_longer_numbers_end_the_job(ctx):
    data, labels = jobs.rows()
    data[5, 0] = np.nan
    with pytest.raises(mx.MXNetError, match="'layer_weight' holds NaN"):
        fit(jobs.classifier(), (data, labels), 8)


def test_a_source_must_give_the_rows_that_it_was_asked_for():
    class Generous:
        def __len__(self):
            return 24

        def read(self, indices, rng):
            return dict(zip(("data", "softmax_label"), jobs.rows()))

    with pytest.raises(ValueError, match=r"Generous.read was asked for 8 row\(s\), but gave"):
        fit(jobs.classifier(), Generous(), 8)
