import pytest

import oarlock_mx as mx


def logged(mx, name, args):
    import logging
    import re
    from unittest import mock

    callback, metric = getattr(mx.callback, name)(*args), mx.metric.create(["acc", "mse"])
    with mock.patch.object(logging, "info") as info:
        for epoch, batch in [(0, 0), (0, 1), (0, 2), (0, 3), (0, 4), (1, 0), (1, 1), (1, 2)]:
            metric.update([mx.nd.array([batch % 2])], [mx.nd.array([1])])
            callback(mx.model.BatchEndParam(epoch, batch, metric, None))
        callback(mx.model.BatchEndParam(1, 4, None, None))
    lines = [call.args[0] % call.args[1:] for call in info.call_args_list]
    return [re.sub(r"Speed: \d+\.\d\d ", "Speed: ", line) for line in lines], metric.get_global()


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Speedometer", (4, 2)),
        ("Speedometer", (4, 2, False)),
        ("log_train_metric", (2, True)),
        ("log_train_metric", (3,)),
        ("ProgressBar", (7, 10)),
        ("LogValidationMetricsCallback", ()),
    ],
)
def test_log_lines(mxnet, name, args):
    assert logged(mx, name, args) == mxnet(logged, name, args)
