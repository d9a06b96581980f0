"""The optimizers that have no tuned kernel, through an Updater."""

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close


def optimize(mx, name, options, dtype="float32"):
    rng = np.random.RandomState(0)
    names = dict(enumerate(["a_weight", "a_bias", "b_gamma", "zero_weight"]))
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.01)
    optimizer = mx.optimizer.create(name, learning_rate=0.1, param_idx2name=names, lr_scheduler=schedule, **options)
    optimizer.set_lr_mult({"a_bias": 2.0})
    optimizer.set_wd_mult({"b_gamma": 0.5})
    updater = mx.optimizer.get_updater(optimizer)
    weights = [mx.nd.array(rng.randn(5) * (index != 3), dtype=dtype) for index in names]
    for _ in range(7):
        for index in names:
            updater(index, mx.nd.array(rng.randn(5), dtype=dtype), weights[index])
    return [weight.asnumpy().astype("float32") for weight in weights]


@pytest.mark.parametrize(
    "common", [{}, {"wd": 0.1, "clip_gradient": 0.4, "rescale_grad": 0.5}], ids=["plain", "clipped"]
)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("signum", {}),
        ("signum", {"wd_lh": 0.2, "momentum": 0.5}),
        ("signum", {"momentum": 0}),
        ("dcasgd", {"lamda": 0.5}),
        ("lbsgd", {"momentum": 0.9}),
        ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "warmup_epochs": 1, "updates_per_epoch": 5}),
        ("lbsgd", {"batch_scale": 3, "warmup_strategy": "power2", "begin_epoch": 1, "updates_per_epoch": 4}),
        ("lbsgd", {"batch_scale": 2, "warmup_strategy": "sqrt"}),
        ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "warmup_strategy": "lars"}),
        ("rmsprop", {"epsilon": 0.01}),
        ("rmsprop", {"centered": True, "gamma2": 0.5, "clip_weights": 0.8, "epsilon": 0.01}),
        ("adagrad", {"eps": 0.01}),
        ("adadelta", {"rho": 0.8, "epsilon": 0.01}),
        ("adamax", {"beta2": 0.9}),
        ("nadam", {"schedule_decay": 0.5, "epsilon": 0.01}),
        ("ftrl", {"lamda1": 0.5, "beta": 2}),
        ("ftml", {"beta2": 0.9, "epsilon": 0.01}),
        ("lars", {"eta": 0.5, "eps": 0.01}),
        ("lars", {"eta": 0.5, "momentum": 0.9, "momentum_correction": False}),
        ("lamb", {"beta2": 0.9, "epsilon": 0.01}),
        ("lamb", {"beta2": 0.9, "bias_correction": False, "lower_bound": 1.0, "upper_bound": 2.0}),
        ("test", {}),
        ("ccsgd", {"momentum": 0.9}),
    ],
    ids=str,
)
def test_weights_match(name, options, common, agree):
    agree(optimize, name, options | common)


def test_lars_corrects_the_momentum_as_mxnet_does_for_its_first_weight(mxnet):
    options = {"eta": 0.5, "momentum": 0.9}
    assert_close(optimize(mx, "lars", options)[0], mxnet(optimize, "lars", options)[0])


@pytest.mark.parametrize("name", ["sgd", "signum", "dcasgd", "lbsgd", "rmsprop"])
def test_multi_precision_matches(name, agree):
    agree(optimize, name, {"multi_precision": True, "wd": 0.1}, "float16", tolerance=2e-3)


def resume(mx, name, options, dtype, dump_optimizer, start, states):
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
    optimizer = mx.optimizer.create(name, learning_rate=0.1, lr_scheduler=schedule, multi_precision=True, **options)
    updater, weight = mx.optimizer.get_updater(optimizer), mx.nd.array(start, dtype=dtype)
    if states is not None:
        updater.set_states(states)
    for _ in range(3):
        updater(0, weight + 1, weight)
    return weight.asnumpy().astype("float32"), updater.get_states(dump_optimizer)


@pytest.mark.parametrize(("dtype", "dump_optimizer"), [("float32", True), ("float16", False)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"momentum": 0.9}) for name in ("sgd", "nag", "lars", "signum")),
        *((name, {}) for name in ("sgd", "adam", "adadelta", "dcasgd", "ftml", "ftrl", "lamb", "nadam")),
        ("rmsprop", {"centered": True}),
    ],
    ids=str,
)
def test_training_goes_on_from_mxnets_states(mxnet, name, options, dtype, dump_optimizer):
    setting = name, options, dtype, dump_optimizer
    saved = mxnet(resume, *setting, [1, -2, 0.5], None)
    tolerance = 1e-4 if dtype == "float32" else 2e-3
    assert_close(resume(mx, *setting, *saved)[0], mxnet(resume, *setting, *saved)[0], tolerance)


def fit_module(mx, prefix, contexts, on_kvstore, name, resumes):
    import os
    from unittest import mock

    mx.random.seed(0)
    rng, context = np.random.RandomState(0), [mx.cpu(number) for number in range(contexts)]
    if resumes:
        module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, context=context)
    else:
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), name="softmax")
        module = mx.mod.Module(net, context=context)
    batches = mx.io.NDArrayIter(rng.randn(16, 3), rng.randint(0, 2, 16), 8)
    with mock.patch.dict(os.environ, MXNET_UPDATE_ON_KVSTORE=on_kvstore):
        module.fit(batches, optimizer=name, optimizer_params={"momentum": 0.9}, num_epoch=1)
    if not resumes:
        module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    return module.get_params()[0]["fc_weight"].asnumpy()


@pytest.mark.filterwarnings("ignore:The parameters are already set")
@pytest.mark.parametrize("name", ["sgd", "signum"])
@pytest.mark.parametrize(("contexts", "on_kvstore"), [(1, "1"), (2, "1"), (2, "0")])
def test_a_module_resumes_from_states_however_mxnet_keyed_them(mxnet, agree, tmp_path, contexts, on_kvstore, name):
    setting = str(tmp_path / "net"), contexts, on_kvstore, name
    mxnet(fit_module, *setting, False)
    agree(fit_module, *setting, True)
