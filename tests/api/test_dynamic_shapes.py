"""Graphs in which values decide a shape."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd, sym


class Masked(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.before, self.norm, self.after = gluon.nn.Dense(3), gluon.nn.BatchNorm(), gluon.nn.Dense(2)

    def hybrid_forward(self, F, x, keep):
        hidden = self.norm(self.before(x))
        kept = self.after(F.contrib.boolean_mask(hidden, keep))
        return F.broadcast_add(F.contrib.boolean_mask(kept, F.contrib.boolean_mask(keep, keep)), hidden.max())


def run(hybridized):
    mx.random.seed(0)
    net, found = Masked(), []
    net.initialize()
    net.hybridize(hybridized)
    x = nd.arange(8).reshape(4, 2).sin()
    for keep in ([1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]):
        with autograd.record():
            output = net(x, nd.array(keep))
        output.backward()
        found += [output, net.before.weight.grad(), net.after.weight.grad(), net.norm.running_mean.data()]
        found[-4:] = [each.asnumpy() for each in found[-4:]]
    return found


def test_a_hybridized_block_selects_as_a_plain_one_does():
    plain, hybridized = run(False), run(True)
    assert [len(each) for each in hybridized[::4]] == [3, 1, 0]
    for one, other in zip(plain, hybridized):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def test_an_executor_gives_each_forward_its_own_shape():
    selected = sym.load_json((sym.contrib.boolean_mask(sym.var("x"), sym.var("keep"), axis=1) * 2).tojson())
    executor = selected.simple_bind(mx.cpu(), x=(1, 3))
    for keep, output in (([1, 0, 1], [[2, 6]]), ([0, 1, 0], [[4]])):
        (found,) = executor.forward(True, x=nd.array([[1, 2, 3]]), keep=nd.array(keep))
        executor.backward(nd.ones_like(found))
        assert found.asnumpy().tolist() == output
        assert executor.grad_dict["x"].asnumpy().tolist() == [[2 * each for each in keep]]


def test_a_module_says_why_it_cannot():
    module = mx.mod.Module(sym.contrib.boolean_mask(sym.var("x"), sym.var("keep")), ["x", "keep"], None)
    with pytest.raises(mx.MXNetError, match=r"depends on values.*Gluon block"):
        module.bind([("x", (2, 3)), ("keep", (2,))])
