"""Small jobs for tests."""

import time

import numpy as np

import oarlock_mx as mx
from tests.support.compare import assert_close
from tests.support.custom_operators import define, noisy_gain


def classifier(middle=lambda data: data, classes=3):
    hidden = middle(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=classes, name="layer"))
    return mx.sym.SoftmaxOutput(hidden, name="softmax")


def rows(count=24, shape=(4,), seed=0):
    data = np.random.default_rng(seed).normal(size=(count, *shape)).astype("float32")
    return data, data.reshape(count, -1)[:, :3].argmax(axis=1)


def sharded_job():
    """A job in which everything that belongs to a shard matters. Its last batch has 3 rows for 4 shards."""
    net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=6, no_bias=True, name="conv")
    net = noisy_gain()(mx.sym.tanh(mx.sym.BatchNorm(net, fix_gamma=False, name="norm")), name="gain")
    net = mx.sym.FullyConnected(mx.sym.Dropout(net, p=0.3), num_hidden=3, name="scores")
    settings = {
        "train": rows(45, (2, 6, 6)),
        "validation": rows(17, (2, 6, 6), seed=1),
        "batch_size": 14,
        "epochs": 2,
        "shards": 4,
        "optimizer_params": {"learning_rate": 0.1, "momentum": 0.9, "wd": 1e-3},
        "initializer": mx.init.Xavier(),
        "metrics": ["accuracy", "ce"],
    }
    return mx.sym.SoftmaxOutput(net, name="softmax"), settings


def normalized_job(synchronized, count=73):
    """With each kind of fused BatchNorm, and a weight that is used twice. Its last batch has 3 rows.

    In half precision, rounding soon flips a ReLU, so only a first step can be compared.
    """

    def norm(data, name):
        if synchronized:
            return mx.sym.contrib.SyncBatchNorm(data, fix_gamma=False, key=name, name=name)
        return mx.sym.BatchNorm(data, fix_gamma=False, name=name)

    def conv(data, name, **weight):
        return mx.sym.Convolution(data, kernel=(3, 3), pad=(1, 1), num_filter=8, no_bias=True, name=name, **weight)

    shared = mx.sym.Variable("shared_weight")
    stem = mx.sym.relu(norm(conv(mx.sym.Variable("data"), "stem"), "stem_norm"))
    stem = mx.sym.Pooling(stem, kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.tanh(norm(conv(stem, "first", weight=shared), "first_norm"))
    net = norm(conv(net, "second", weight=shared), "second_norm") + norm(conv(stem, "shortcut"), "shortcut_norm")
    settings = {
        "train": rows(count, (2, 6, 6)),
        "validation": rows(17, (2, 6, 6), seed=1),
        "batch_size": 14,
        "epochs": 1,
        "optimizer_params": {"learning_rate": 0.05, "momentum": 0.9},
        "initializer": mx.init.Xavier(),
        "metrics": ["ce"],
    }
    net = mx.sym.FullyConnected(mx.sym.relu(net), num_hidden=3, name="scores")
    return mx.sym.SoftmaxOutput(net, name="softmax"), settings


def recoverable_job(step_seconds=0.0, epochs=3):
    """A job of 7 steps an epoch, whose result depends on all that a checkpoint must keep."""

    def forward(op, is_train, req, in_data, out_data, aux):
        time.sleep(step_seconds / 4 * is_train)
        aux[0][:] += is_train
        aux[1][:] = 0.9 * aux[1] + 0.1 * in_data[0].mean()
        op.gain = 1 + 0.1 * (mx.nd.random.uniform() + np.random.rand() + aux[1] + 1 / (1 + aux[0]))
        op.assign(out_data[0], req[0], in_data[0] * op.gain)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], out_grad[0] * op.gain)

    class OrderOfLabels(mx.metric.EvalMetric):
        def reset(self):
            self.labels = []

        def update(self, labels, preds):
            self.labels += labels[0].asnumpy().tolist()

        def get(self):
            return self.name, sum(at * label for at, label in enumerate(self.labels, 1))

    gain = define(forward, backward, aux=["calls", "level"], infer_shape=lambda _, given: (given, given, [(1,)] * 2))
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=6, no_bias=True, name="first")
    net = gain(mx.sym.tanh(mx.sym.BatchNorm(net, fix_gamma=False, name="norm")), name="gain")
    net = mx.sym.FullyConnected(mx.sym.Dropout(net, p=0.3), num_hidden=3, name="scores")
    settings = {
        "train": rows(110),
        "validation": rows(17, seed=1),
        "batch_size": 16,
        "epochs": epochs,
        "shards": 4,
        "optimizer": "adam",
        "optimizer_params": {"learning_rate": 0.02, "lr_scheduler": mx.lr_scheduler.MultiFactorScheduler([2, 4], 0.5)},
        "initializer": mx.init.Xavier(),
        "metrics": ["ce", OrderOfLabels("order")],
    }
    return mx.sym.SoftmaxOutput(net, name="softmax"), settings


def assert_same_training(result, expected, tolerance=0):
    assert_close(result.params, expected.params, tolerance)
    assert [epoch.epoch for epoch in result.history] == [epoch.epoch for epoch in expected.history]
    for epoch, other in zip(result.history, expected.history):
        for role, values in epoch.metrics.items():
            np.testing.assert_allclose([*values.values()], [*other.metrics[role].values()], tolerance)


def train(client, symbol, **settings):
    defaults = {"train": rows(), "batch_size": 8, "workers": 1}
    return client.submit(symbol, **defaults | settings).wait(timeout=120, progress=False)
