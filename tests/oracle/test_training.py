"""Optimizers, and whole jobs, against MXNet's."""

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support import jobs
from tests.support.compare import assert_close


def optimize(mx, name, options):
    rng = np.random.RandomState(0)
    names = dict(enumerate(["a_weight", "a_bias", "b_gamma"]))
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5)
    optimizer = mx.optimizer.create(name, learning_rate=0.1, param_idx2name=names, lr_scheduler=schedule, **options)
    optimizer.set_lr_mult({"a_bias": 2.0})
    optimizer.set_wd_mult({"b_gamma": 0.5})
    weights = [mx.nd.array(rng.randn(5)) for _ in names]
    states = [optimizer.create_state(index, weight) for index, weight in enumerate(weights)]
    for _ in range(6):
        for index in names:
            optimizer.update(index, weights[index], mx.nd.array(rng.randn(5)), states[index])
    return [weight.asnumpy() for weight in weights], optimizer.num_update, optimizer.learning_rate


@pytest.mark.parametrize("clipping", [{}, {"clip_gradient": 0.4, "rescale_grad": 0.5}], ids=["plain", "clipped"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {"wd": 0.1}),
        ("sgd", {"wd": 0.1, "momentum": 0.9}),
        ("nag", {"wd": 0.1}),
        ("nag", {"momentum": 0.9}),
        ("adam", {"wd": 0.1}),
        ("adam", {"beta1": 0.5, "beta2": 0.9, "epsilon": 1e-3}),
    ],
    ids=str,
)
def test_optimizers_match(name, options, clipping, agree):
    agree(optimize, name, options | clipping)


def decoupled_adam(mx, weight, grads, rate, decay):
    """MXNet has AdamW only as an operator, which leaves the correction of the rate to its caller."""
    weight = mx.nd.array(weight)
    mean, square = mx.nd.zeros_like(weight), mx.nd.zeros_like(weight)
    for count, grad in enumerate(grads, 1):
        corrected = (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        mx.nd.contrib.adamw_update(weight, mx.nd.array(grad), mean, square, 1.0, corrected, rate, wd=decay, out=weight)
    return weight.asnumpy()


def test_adamw_matches_mxnets_operator(mxnet):
    start, *grads = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")
    optimizer, weight = mx.optimizer.AdamW(learning_rate=0.1, wd=0.3), mx.nd.array(start)
    state = optimizer.create_state(0, weight)
    for grad in grads:
        optimizer.update(0, weight, mx.nd.array(grad), state)
    assert_close(weight.asnumpy(), mxnet(decoupled_adam, start, grads, 0.1, 0.3))


def small_resnet():
    def block(data, name):
        convolved = mx.sym.Convolution(data, kernel=(3, 3), pad=(1, 1), num_filter=8, no_bias=True, name=f"{name}_conv")
        return mx.sym.BatchNorm(convolved, fix_gamma=False, name=f"{name}_norm")

    stem = mx.sym.Activation(block(mx.sym.Variable("data"), "stem"), act_type="relu")
    net = mx.sym.Pooling(mx.sym.relu(block(stem, "body") + stem), kernel=(2, 2), stride=(2, 2))
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="scores"), name="softmax")


def predict(mx, prefix, epoch, data):
    symbol, arguments, aux = mx.model.load_checkpoint(prefix, epoch)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=data.shape)
    executor.copy_params_from(arguments, aux)
    return executor.forward(data=mx.nd.array(data))[0].asnumpy()


def test_mxnet_loads_a_downloaded_model_and_predicts_the_same(client, mxnet, tmp_path):
    data, labels = jobs.rows(64, (2, 6, 6))
    settings = {"batch_size": 16, "epochs": 3, "workers": 2, "optimizer": "adam", "initializer": mx.init.Xavier()}
    job = client.submit(small_resnet(), train=(data, labels), validation=(data, labels), metrics="acc", **settings)
    accuracy = job.wait(progress=False).metrics["validation"]["accuracy"]
    job.download(tmp_path)
    theirs = mxnet(predict, str(tmp_path / "model"), 3, data)
    assert_close(predict(mx, str(tmp_path / "model"), 3, data), theirs)
    assert np.mean(theirs.argmax(axis=1) == labels) == accuracy


def fit_on_two_contexts(mx, symbol, start, data, labels, options):
    module = mx.mod.Module(mx.sym.load_json(symbol), context=[mx.cpu(0), mx.cpu(1)])
    batches = mx.io.NDArrayIter(data, labels, batch_size=16)
    arrays = {name: mx.nd.array(values) for name, values in start.items()}
    module.fit(batches, optimizer_params=options, arg_params=arrays, allow_missing=True, num_epoch=2)
    return {name: array.asnumpy() for group in module.get_params() for name, array in group.items()}


def test_two_workers_train_as_mxnet_does_on_two_contexts(client, mxnet):
    net, (data, labels), rng = small_resnet(), jobs.rows(48, (2, 6, 6)), np.random.default_rng(0)
    shapes = dict(zip(net.list_arguments(), net.infer_shape(data=data.shape)[0]))
    start = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items() if name.endswith("weight")}
    options = {"learning_rate": 0.05, "momentum": 0.9, "wd": 0.01}
    settings = {"batch_size": 16, "epochs": 2, "workers": 2, "shuffle": False, "optimizer_params": options}
    ours = jobs.train(client, net, train=(data, labels), params=start, allow_missing=True, **settings).params
    theirs = mxnet(fit_on_two_contexts, net.tojson(), start, data, labels, options)
    assert_close(dict(sorted(ours.items())), dict(sorted(theirs.items())))
