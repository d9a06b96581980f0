"""Prints what `mx.notebook.callback` has kept of a fit, as JSON."""

import json
import sys
from unittest import mock

# MXNet's chart needs a Bokeh of its own time.
sys.modules.update({name: mock.MagicMock() for name in ("bokeh", "bokeh.io", "bokeh.plotting")})

import mxnet as mx  # noqa: E402
import mxnet.notebook.callback as callback  # noqa: E402
import numpy as np  # noqa: E402


def fit(**callbacks):
    data = np.random.RandomState(0).rand(40, 3)
    train, validation = (mx.io.NDArrayIter(data, data[:, 0].round(), 4) for _ in range(2))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), name="softmax")
    mx.mod.Module(net).fit(train, validation, "ce", num_epoch=2, initializer=mx.init.Zero(), **callbacks)


logger, curve = callback.PandasLogger(4, frequent=4), callback.LiveLearningCurve("cross-entropy", 1, frequent=3)
fit(
    batch_end_callback=logger.train_cb,
    eval_end_callback=logger.eval_cb,
    epoch_end_callback=lambda *_: logger.epoch_cb(),
)
fit(**callback.args_wrapper(curve))
kept = ["epoch", "minibatch_count", "cross-entropy"]
values = [*logger.train_df[kept].values.ravel(), *logger.eval_df[kept].values.ravel()]
values += curve._data["train"]["cross-entropy"] + curve._data["eval"]["cross-entropy"]
tables = {name: [len(table), *sorted(table.columns)] for name, table in logger.all_dataframes.items()}
print(json.dumps([tables, values]))
