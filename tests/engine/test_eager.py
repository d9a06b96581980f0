"""Imperative calls take the planner's kernels, and their backward refers to arrays until those change."""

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
