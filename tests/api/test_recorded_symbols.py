"""From the tape to a symbol, and from a symbol to a step of the tape."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd, sym


def variable():
    x = nd.arange(6).reshape(2, 3)
    x.attach_grad()
    return x


def test_a_recorded_symbol_computes_the_same():
    x, block = variable(), gluon.nn.Activation("tanh")
    block.hybridize()
    with autograd.record():
        left, right = nd.split((x * x + 0.5).reshape(3, 2), num_outputs=2, axis=1)
        y = block(left[1:] / right[:-1].copy()).sum(axis=1)
    recorded = sym.load_json(autograd.get_symbol(y).tojson())
    assert recorded.list_arguments() == ["var0"]
    np.testing.assert_allclose(recorded.eval(var0=x)[0].asnumpy(), y.asnumpy(), rtol=1e-6)


def test_a_step_that_no_operator_makes_is_refused():
    x = variable()
    with autograd.record():
        y = x * 2
        y[0] = 1
    with pytest.raises(mx.MXNetError, match="an assignment"):
        autograd.get_symbol(y)


def test_a_cached_op_has_gradients_and_moves_its_states():
    op = nd.CachedOp(sym.BatchNorm(sym.var("x"), momentum=0, fix_gamma=False))
    x, gamma, beta, mean, variance = variable(), nd.ones(3), nd.zeros(3), nd.zeros(3), nd.ones(3)
    beta.attach_grad()
    with autograd.record():
        y = op(x, gamma, beta, mean, variance)
    y.backward()
    assert beta.grad.asnumpy().tolist() == [2, 2, 2]
    assert mean.asnumpy().tolist() == [1.5, 2.5, 3.5]
    with pytest.raises(mx.MXNetError, match="for each of x, "):
        op(x)
