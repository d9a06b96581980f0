"""The parts that a program writes in Python: modules, stores, optimizers and operators of the older kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock_mx as mx
from oarlock_mx.contrib.svrg_optimization.svrg_module import SVRGModule

X = np.random.default_rng(0).normal(size=(8, 2)).astype("float32")
Y = X @ np.array([[1], [2]], "float32")
DENSE = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
REGRESSION = mx.sym.LinearRegressionOutput(DENSE, name="softmax")


def fitted(module, epochs=2):
    data = mx.io.NDArrayIter(X, Y, 4)
    rate = {"learning_rate": 0.1}
    module.fit(data, eval_metric="mse", initializer=mx.init.Zero(), optimizer_params=rate, num_epoch=epochs)
    return module.get_params()[0]["fc_weight"].asnumpy()


def test_a_python_loss_module_trains_as_the_operator_does():
    chain = mx.mod.SequentialModule().add(mx.mod.Module(DENSE, label_names=None))
    chain.add(mx.mod.PythonLossModule(grad_func=lambda s, y: (s - y).asnumpy()), take_labels=True, auto_wiring=True)
    assert_allclose(fitted(chain), fitted(mx.mod.Module(REGRESSION)), 1e-5)


@pytest.mark.parametrize(("base", "kind"), [(mx.operator.NumpyOp, np.ndarray), (mx.operator.NDArrayOp, mx.nd.NDArray)])
def test_an_old_style_loss_trains_as_the_operator_does(base, kind):
    class Squares(base):
        def list_arguments(self):
            return ["data", "label"]

        def infer_shape(self, in_shape):
            return [in_shape[0]] * 2, [in_shape[0]]

        def backward(self, out_grad, in_data, out_data, in_grad):
            assert isinstance(in_data[0], kind)
            in_grad[0][:] = out_data[0] - in_data[1]

    net = Squares(need_top_grad=False)(data=DENSE, name="softmax")
    assert_allclose(fitted(mx.mod.Module(net)), fitted(mx.mod.Module(REGRESSION)), 1e-5)


@pytest.mark.parametrize("contexts", [1, 2])
def test_svrg_corrects_each_gradient(contexts):
    def gradient(weight, rows):
        return (X[rows] @ weight.T - Y[rows]).T @ X[rows] / len(X[rows])

    weight = np.zeros((1, 2))
    for epoch in range(3):
        if epoch % 2 == 0:
            snapshot = weight
        for rows in (slice(4), slice(4, 8)):
            step = gradient(weight, rows) - gradient(snapshot, rows) + gradient(snapshot, slice(8))
            weight = weight - 0.1 * step
    module = SVRGModule(REGRESSION, context=list(map(mx.cpu, range(contexts))), update_freq=2)
    assert_allclose(fitted(module, 3), weight, 1e-5)


def test_the_executor_manager_splits_a_batch():
    data = mx.io.NDArrayIter(X, Y, 8)
    manager = mx.executor_manager.DataParallelExecutorManager(
        REGRESSION, [mx.cpu(0), mx.cpu(1)], data, REGRESSION.list_arguments(), ["fc_weight"], [], [1, 3]
    )
    manager.set_params({"fc_weight": mx.nd.zeros((1, 2))}, {})
    manager.load_data_batch(batch := next(data))
    manager.forward(is_train=True)
    manager.backward()
    manager.update_metric(metric := mx.metric.MSE(), batch.label)
    assert_allclose([grad.asnumpy() for grad in manager.grad_arrays[0]], [-Y[:2].T @ X[:2], -Y[2:].T @ X[2:]], 1e-5)
    assert metric.get()[1] == pytest.approx((Y**2).mean())


def test_a_trainer_sums_in_a_registered_store(monkeypatch):
    class Doubling(mx.kv.TestStore):
        def pushpull(self, key, value, out=None, priority=0):
            super().pushpull(key, value * 2, value)

    monkeypatch.setitem(mx.kv.KVStoreBase.kv_registry, "doubling", None)
    mx.kv.KVStoreBase.register(Doubling)
    weight = mx.gluon.Parameter("w", shape=(1,))
    weight.initialize("zeros", [mx.cpu(0), mx.cpu(1)])
    trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 1}, "Doubling")
    with mx.autograd.record():
        heads = [copy * 3 for copy in weight.list_data()]
    mx.autograd.backward(heads)
    trainer.step(1)
    assert [copy.asscalar() for copy in weight.list_data()] == [-12, -12]
    with pytest.raises(ValueError, match="cannot run an optimizer"):
        mx.gluon.Trainer([weight], "sgd", kvstore="doubling", update_on_kvstore=True)


def test_an_aggregating_optimizer_gets_lists_of_one_dtype():
    calls = []

    class Listing(mx.optimizer.Optimizer):
        aggregate_num = 2

        def update(self, index, weight, grad, state):
            calls.append(index)

    arrays = [mx.nd.ones(1, dtype=dtype) for dtype in ("float32", "float64", "float32", "float32")]
    mx.optimizer.get_updater(Listing())([0, 1, 2, 3], arrays, arrays)
    assert calls == [[0, 2], [3], [1]]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_built_in_optimizer_takes_lists(dtype):
    one, other = (mx.optimizer.LAMB(multi_precision=True) for _ in range(2))
    mx.test_utils.compare_optimizer(one, other, [(2, 3), (4,)], dtype)


def test_group_adagrad_has_a_rate_for_each_row():
    weight, grad = mx.nd.zeros((2, 2)), np.array([[1.0, 7], [2, 2]])
    first, resumed = (mx.optimizer.get_updater(mx.optimizer.create("groupadagrad", learning_rate=1)) for _ in range(2))
    first(0, mx.nd.array(grad), weight)
    resumed.set_states(first.get_states())
    resumed(0, mx.nd.array(grad), weight)
    assert_allclose(weight.asnumpy(), -grad / [[5], [2]] * (1 + 0.5**0.5), 1e-5)


def test_an_operator_hook_sees_inside_a_hybridized_block():
    seen, net = [], mx.gluon.nn.Dense(1, "relu", use_bias=False, prefix="")
    net.initialize(mx.init.Constant(2))
    net.hybridize()
    net.register_op_hook(lambda name, operator, array: seen.append((operator, array.asscalar())))
    with mx.autograd.record():
        output = net(mx.nd.array([[3]]))
    output.backward()
    assert seen == [("FullyConnected", 6), ("Activation", 6)]
    assert net.weight.grad().asscalar() == 3
