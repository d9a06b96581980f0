"""Using one of each kind of object that a job's pickle can hold. It runs under a release too, to make its fixture."""

import numpy as np

import oarlock_mx as mx


def used(kind, value):
    """What it computes."""
    rng = np.random.default_rng(0)
    if kind == "source":
        return list(value.read(np.array([2, 0]), rng).values())
    if kind == "schedule":
        return [float(value(step)) for step in (1, 4, 9)]
    if kind == "metric":
        scores = mx.nd.array([[0.2, 0.8], [0.7, 0.3], [0.4, 0.6]])
        compares_values = isinstance(
            value, mx.metric.MAE | mx.metric.MSE | mx.metric.RMSE | mx.metric.PearsonCorrelation
        )
        value.update([scores**2 if compares_values else mx.nd.array([1, 0, 0])], [scores])
        return [float(number) for _, number in value.get_name_value()]
    weight = mx.nd.array(rng.normal(size=(4, 1, 2, 2)))
    mx.random.seed(0)
    if kind == "initializer":
        value(mx.init.InitDesc("layer_weight"), weight)
    elif kind == "optimizer":
        updater = mx.optimizer.get_updater(value)
        for _ in range(2):
            updater(0, mx.nd.array(rng.normal(size=weight.shape)), weight)
    else:
        mx.operator.register("stored")(value)
        weight = mx.nd.Custom(weight, op_type="stored")
    return weight.asnumpy()
