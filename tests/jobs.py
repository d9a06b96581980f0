"""Small jobs for tests."""

import numpy as np

import oarlock_mx as mx
from tests.custom_operators import noisy_gain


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


def train(client, symbol, **settings):
    defaults = {"train": rows(), "batch_size": 8, "workers": 1}
    return client.submit(symbol, **defaults | settings).wait(timeout=120, progress=False)
