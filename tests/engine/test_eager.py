"""Imperative calls take the planner's kernels, and their backward refers to arrays until those change."""

import copy
import pickle

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.runtime import eager, probes
from tests.operators.case import all_cases
from tests.operators.running import arguments_of, run_case, run_eagerly
from tests.support.compare import assert_close

TUNED = "Convolution Deconvolution FullyConnected BatchNorm Pooling ROIPooling Dropout Activation elemwise_add tanh"
LARGE = (4, 16, 24, 24)


@pytest.mark.parametrize("case", [case for case in all_cases() if case.op in TUNED.split()], ids=repr)
def test_tuned_kernels_give_what_the_graph_gives(case, monkeypatch):
    monkeypatch.setattr(eager, "LEAST_TUNED_ON_HOST", 0)
    at_once, planned = (run(mx, *arguments_of(case, "float32")) for run in (run_eagerly, run_case))
    assert_close(at_once, {part: planned[part] for part in at_once}, case.tolerance)


def network():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(16, 3, padding=1), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Activation("tanh"))
    mx.random.seed(0)
    net.initialize(mx.init.Xavier())
    return net


def test_a_layer_runs_on_its_tuned_kernel_and_gives_an_ordinary_array(ctx, monkeypatch):
    kernels, run = [], probes.run
    monkeypatch.setattr(probes, "run", lambda visit, work: kernels.append(visit.kernel) or run(visit, work))
    net, data = network(), mx.nd.random.normal(shape=LARGE)
    net(data)
    monkeypatch.setattr(probes, "active", [probes.Probe()])
    result = net(data)
    assert len(kernels) == 3 and "portable" not in kernels
    values, row = result.asnumpy(), result[1]
    row[:] = 7
    values[1] = 7
    np.testing.assert_array_equal(result.reshape(-1).asnumpy(), values.ravel())


CHANGES = {
    "assignment": lambda array: array.__setitem__(slice(None), 0),
    "view": lambda array: array.reshape(-1).__imul__(0),
    "out": lambda array: mx.nd.zeros_like(array, out=array),
    "update": lambda array: mx.nd.sgd_update(array, array, lr=1, out=array),
}


@pytest.mark.parametrize("hybridizes", [False, True])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_backward_reads_the_values_of_its_forward(change, hybridizes, ctx):
    def gradients(changes):
        net, data = network(), mx.nd.random.normal(shape=LARGE) + 0
        net.hybridize(hybridizes)
        data.attach_grad()
        with mx.autograd.record():
            loss = (net(data) ** 3).sum()
        for array in [data, net[0].weight.data()] * changes:
            change(array)
        loss.backward()
        assert net[0].weight.data().asnumpy().any() != changes
        return [data.grad.asnumpy(), net[0].weight.grad().asnumpy()]

    assert_close(gradients(True), gradients(False))


def normalized(x):
    ones, zeros = mx.nd.ones(4), mx.nd.zeros(4)
    return mx.nd.BatchNorm(x, ones, zeros, zeros.copy(), ones.copy(), eps=0.5)


STEPS = [
    lambda x, y, w: mx.nd.Convolution(x, w, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True),
    lambda x, y, w: mx.nd.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg"),
    lambda x, y, w: normalized(x),
    lambda x, y, w: mx.nd.Activation(x, "tanh"),
    lambda x, y, w: mx.nd.elemwise_add(x, y),
    lambda x, y, w: x * y.sigmoid(),
    lambda x, y, w: x.reshape(-1)[::-1].reshape(x.shape),
    lambda x, y, w: mx.nd.concat(x[1:], y[:1], dim=0),
    lambda x, y, w: x.swapaxes(2, 3),
    lambda x, y, w: x.flatten().reshape_like(x),
    lambda x, y, w: x.detach() + y,
    lambda x, y, w: x.copy(),
    lambda x, y, w: x.astype("float64").astype("float32"),
    lambda x, y, w: x.expand_dims(0).squeeze(0),
    lambda x, y, w: y + pickle.loads(pickle.dumps(x)),
    lambda x, y, w: y + copy.deepcopy(x).detach(),
]


@pytest.mark.parametrize("seed", range(30))
def test_any_program_keeps_its_numbers_on_tuned_kernels_with_its_arrays_changed_afterwards(seed, ctx, monkeypatch):
    def run(least_tuned, changes):
        monkeypatch.setattr(eager, "LEAST_TUNED_ON_HOST", least_tuned)
        rng = np.random.default_rng(seed)
        data, weight = (mx.nd.array(rng.normal(size=shape) / 3) for shape in ((2, 4, 5, 5), (4, 4, 3, 3)))
        data.attach_grad()
        weight.attach_grad()
        with mx.autograd.record():
            made = [STEPS[0](data, data, weight)]
            for step in rng.integers(len(STEPS), size=10):
                made.append(STEPS[step](*(made[at] for at in rng.integers(len(made), size=2)), weight))
            loss = mx.nd.add_n(*((array * array).mean() for array in made))
        values = [array.asnumpy() for array in made]
        for array in [data, weight, *made] * changes:
            list(CHANGES.values())[rng.integers(len(CHANGES))](array)
        loss.backward()
        return [*values, data.grad.asnumpy(), weight.grad.asnumpy()]

    assert_close(run(0, True), run(np.inf, False), 3e-3 if ctx.device_type == "gpu" else 1e-4)
