import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.kernel import Site
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.arrays import FLOAT32, Layout, Spec
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.ir.rules import output_specs
from oarlock_mx.gluon import nn
from tests.support.compare import assert_close


def first(array):
    return np.moveaxis(array, -1, 1) if array.ndim > 2 else array


def last(array):
    return np.moveaxis(array, 1, -1) if array.ndim > 2 else array


def net_in(layout):
    rank, net = len(layout) - 2, nn.HybridSequential()
    kinds = "Conv{}D", "MaxPool{}D", "Conv{}DTranspose", "AvgPool{}D", "GlobalMaxPool{}D"
    convolution, maximum, transposed, average, overall = (getattr(nn, kind.format(rank)) for kind in kinds)
    net.add(
        convolution(8, 3, padding=1, layout=layout), nn.BatchNorm(axis=layout.index("C")), maximum(2, layout=layout)
    )
    net.add(transposed(6, 2, 2, groups=2, layout=layout), average(2, 1, layout=layout), overall(layout=layout))
    net.initialize(mx.init.Normal(0.3))
    return net


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    ("layouts", "shape"),
    [(("NCW", "NWC"), (2, 3, 9)), (("NCHW", "NHWC"), (2, 8, 32, 34)), (("NCDHW", "NDHWC"), (2, 2, 4, 5, 6))],
)
def test_a_net_learns_the_same_in_either_layout(layouts, shape, hybrid, ctx):
    mx.random.seed(0)
    data, results = np.random.default_rng(0).normal(size=shape), []
    nets, inputs = [net_in(layout) for layout in layouts], [mx.nd.array(data), mx.nd.array(last(data))]
    for net, x in zip(nets, inputs):
        net(x)
    for source, target in zip(*(net.collect_params().values() for net in nets)):
        target.set_data(mx.nd.array(last(source.data().asnumpy())))
    for net, x in zip(nets, inputs):
        net.hybridize(hybrid)
        x.attach_grad()
        with mx.autograd.record():
            y = net(x) ** 2
        y.backward()
        weights = [each.grad() for name, each in net.collect_params().items() if name.endswith("weight")]
        results.append([array.asnumpy() for array in (y, x.grad, *weights)])
    assert_close([first(array) for array in results[1]], results[0], 1e-3)


def test_pooling_keeps_its_layout_when_it_is_merged_with_a_batch_norm(ctx):
    data = np.random.default_rng(0).normal(size=(2, 8, 8, 8))
    net = nn.HybridSequential()
    net.add(nn.BatchNorm(axis=1), nn.Activation("relu"), nn.MaxPool2D(2, layout="NHWC"))
    net.initialize()
    plain = net(mx.nd.array(data)).asnumpy()
    net.hybridize()
    assert_close(net(mx.nd.array(data)).asnumpy(), plain)


def test_it_gets_the_tuned_kernel():
    op = find_operator("Convolution").parse({"kernel": (3, 3), "num_filter": 4, "no_bias": True, "layout": "NHWC"})
    inputs = (Spec((2, 9, 9, 3), FLOAT32), Spec((4, 3, 3, 3), FLOAT32))
    site = Site(op, HOST, inputs, tuple(output_specs(op, inputs)), (Layout.PLAIN,) * 2, True, (True, True))
    assert backend_for(HOST).dispatch(site, "conv").name == "direct"


def test_a_layout_must_be_known_and_fit_the_data():
    for layout, message in (("NWC", r"'NWC' does not describe an input of shape \(1, 4, 4, 2\)"), ("CHWN", "NHWC")):
        with pytest.raises(mx.MXNetError, match=message):
            mx.nd.Pooling(mx.nd.ones((1, 4, 4, 2)), kernel=(2, 2), layout=layout)
