"""Mixed precision and loss scaling. The logic is the same on every device."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.backend import Backend
from oarlock_engine.compiler.planner import Mode, Planner, Request
from oarlock_engine.ir.arrays import as_dtype
from oarlock_engine.ir.devices import HOST
from oarlock_engine.optim import loss_scaling
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define
from tests.support.training import fit

HALVES = ["bfloat16", "float16"]


@pytest.mark.parametrize("dtype", HALVES)
def test_products_and_what_follows_them_are_narrow_and_everything_else_is_not(dtype):
    net = mx.sym.Convolution(mx.sym.Variable("data") / 255, kernel=(1, 1), num_filter=2)
    net = mx.sym.Flatten(mx.sym.Pooling(mx.sym.relu(mx.sym.BatchNorm(net)), global_pool=True))
    net = mx.sym.SoftmaxOutput(mx.sym.exp(mx.sym.FullyConnected(net, num_hidden=2)))
    shapes = net.infer_shape(data=(2, 1, 3, 3))
    fed = tuple(zip(net.list_arguments() + net.list_auxiliary_states(), shapes[0] + shapes[2]))
    plan = Planner(net._graph, HOST, {}, Mode(as_dtype(dtype)), Backend(HOST)).plan(
        Request((), fed, (), True, False, True)
    )
    computed = {task.op.name: {slot.spec.dtype.name for slot in task.inputs} for task, _ in plan.kernels}
    del computed["Cast"]
    narrow, wide = {dtype}, {"float32"}
    assert computed == {
        "_div_scalar": wide,
        "Convolution": narrow,
        "BatchNorm": narrow | wide,
        "relu": narrow,
        "Pooling": narrow,
        "FullyConnected": narrow,
        "exp": wide,
        "SoftmaxOutput": wide,
    }


@pytest.mark.parametrize("dtype", HALVES)
def test_training_follows_float32_and_gives_float32_weights(dtype, ctx):
    net, settings = jobs.sharded_job()
    wide, narrow = (fit(net, **settings, dtype=each) for each in ("float32", dtype))
    assert narrow.skipped_steps == 0
    assert_close(narrow.params, wide.params, 0.02)
    if dtype == "float16" or ctx.device_type == "gpu":
        assert not np.array_equal(narrow.params["conv_weight"], wide.params["conv_weight"])


def linear(loss=mx.sym.MakeLoss):
    return loss(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1, no_bias=True, name="layer"))


def weight_after(net, data, rate, **settings):
    options = {"optimizer_params": {"learning_rate": rate}, "initializer": mx.init.Zero(), "dtype": "float16"}
    result = fit(net, np.array(data, "f")[:, None], 1, **options | settings)
    return result, result.params["layer_weight"].item()


def test_scaling_saves_a_gradient_that_float16_would_round_to_zero(ctx):
    assert np.float16(1e-8) == 0
    _, weight = weight_after(linear(lambda value: mx.sym.MakeLoss(value, grad_scale=1e-8)), [1], rate=1e8)
    assert weight == pytest.approx(-1, rel=0.01)


class PlainDescent(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= self.lr * grad


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "own"])
def test_a_step_that_overflows_is_skipped_as_if_it_never_happened(optimizer, ctx):
    settings = (
        {"optimizer": PlainDescent(learning_rate=0.5), "optimizer_params": None}
        if optimizer == "own"
        else {"optimizer": optimizer}
    )
    (broken, weight), (_, expected) = (weight_after(linear(), data, 0.5, **settings) for data in ([1, 1e5, 2], [1, 2]))
    assert (broken.skipped_steps, broken.loss_scale) == (1, loss_scaling.FIRST_SCALE / 2)
    assert weight == pytest.approx(expected, rel=1e-5)


def test_the_scale_grows_after_a_run_of_good_steps(monkeypatch, ctx):
    monkeypatch.setattr(loss_scaling, "STEPS_BEFORE_GROWTH", 2)
    result, weight = weight_after(linear(), [1] * 5, 1)
    assert (result.loss_scale, weight) == (4 * loss_scaling.FIRST_SCALE, -5)


def test_a_custom_operator_sees_float32_and_true_gradients(ctx):
    seen = []

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        seen.append((in_data[0].dtype, out_grad[0].asscalar()))
        op.assign(in_grad[0], req[0], out_grad[0].clip(-0.25, 0.25))

    _, weight = weight_after(linear(lambda value: mx.sym.MakeLoss(define(None, backward)(value))), [1], 1)
    assert (seen, weight) == ([(np.float32, 1)], -0.25)
