"""Gradients of gradients, as programs use them. tests/operators holds each operator's to finite differences."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd


def test_a_fourth_derivative_through_views_products_and_formulas():
    values = np.array([[0.3, -1.2], [0.8, 0.5]], "float32")
    (x := nd.array(values)).attach_grad()
    with autograd.record():
        row = x.reshape(-1)[1:2].reshape(1, 1)
        found = nd.sin(x).sum() + nd.dot(nd.dot(row, row), nd.dot(row, row)).sum()
        for _ in range(3):
            (found,) = autograd.grad(found, x, create_graph=True)
    found.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), np.sin(values) + [[0, 24], [0, 0]], 1e-5)


def critic():
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(16, 3, 2, 1), gluon.nn.LeakyReLU(0.2), gluon.nn.Conv2D(16, 3, padding=1, activation="tanh"))
    net.add(gluon.nn.GELU(), gluon.nn.Dropout(0.1), gluon.nn.AvgPool2D(), gluon.nn.Dense(1))
    net.initialize(mx.init.Xavier())
    return net


def penalty(net, images):
    images.attach_grad()
    (slopes,) = autograd.grad(net(images), images, create_graph=True)
    return ((slopes.reshape(len(images), -1).norm(axis=1) - 2) ** 2).mean()


def test_a_gradient_penalty_trains_on_the_tuned_kernels():
    net, images, losses = critic(), nd.array(np.random.default_rng(0).normal(size=(8, 3, 32, 32))), []
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
    for _ in range(25):
        with autograd.record():
            loss = penalty(net, images)
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    assert min(losses[-5:]) < losses[0] / 20


def test_what_has_no_higher_order_gradient_gives_its_first_and_is_then_refused_by_name():
    (net := critic()).hybridize()
    with autograd.record():
        loss = penalty(net, nd.ones((2, 3, 8, 8)))
    assert 0 < loss.asscalar() < 4
    with pytest.raises(mx.MXNetError, match=r"higher-order gradient of a hybridized block.*hybridize\(False\)"):
        loss.backward()
