"""What the operators' cases cannot show: distributions, functions that wrap an operator, and refusals."""

import numpy as np
import pytest
import scipy.stats

import oarlock_mx as mx

nd = mx.nd


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("exponential", (3,), scipy.stats.expon(scale=3)),
        ("gamma", (0.4, 2), scipy.stats.gamma(0.4, scale=2)),
        ("poisson", (0.05,), scipy.stats.poisson(0.05)),
        ("poisson", (4,), scipy.stats.poisson(4)),
        ("poisson", (3000,), scipy.stats.poisson(3000)),
        ("negative_binomial", (3, 0.3), scipy.stats.nbinom(3, 0.3)),
        ("generalized_negative_binomial", (2, 0.5), scipy.stats.nbinom(2, 0.5)),
        ("generalized_negative_binomial", (2, 0), scipy.stats.poisson(2)),
    ],
)
def test_draws_follow_their_law(name, parameters, law, as_arrays, ctx):
    mx.random.seed(0)
    parameters = [nd.array([value]) for value in parameters] if as_arrays else parameters
    values = getattr(nd.random, name)(*parameters, shape=5000).asnumpy().ravel()
    points = law.ppf([0.05, 0.25, 0.5, 0.75, 0.95])
    np.testing.assert_allclose((values[:, None] <= points).mean(axis=0), law.cdf(points), atol=0.025)


def test_split_v2_and_histogram_match_numpy(ctx):
    values = np.arange(12.0).reshape(2, 6) ** 2
    for cuts in (3, (1, 4)):
        for part, expected in zip(nd.split_v2(nd.array(values), cuts, axis=1), np.split(values, cuts, 1), strict=True):
            np.testing.assert_array_equal(part.asnumpy(), expected)
    for options in ({}, {"range": (4, 100)}):
        for part, expected in zip(nd.histogram(nd.array(values), 4, **options), np.histogram(values, 4, **options)):
            np.testing.assert_array_equal(part.asnumpy(), expected)


def test_masks(ctx):
    values = nd.array([1, np.nan, -np.inf])
    found = [test(values).asnumpy().tolist() for test in (nd.contrib.isfinite, nd.contrib.isnan, nd.contrib.isinf)]
    assert found == np.eye(3).tolist()
    assert nd.contrib.boolean_mask(values, nd.contrib.isfinite(values)).asnumpy().tolist() == [1]


def test_straight_through_gradients(ctx):
    x = nd.array([0.3, -1.6])
    x.attach_grad()
    with mx.autograd.record():
        y = nd.contrib.gradientmultiplier(nd.contrib.round_ste(x) + nd.contrib.sign_ste(x), scalar=-3)
    y.backward()
    assert (y.asnumpy().tolist(), x.grad.asnumpy().tolist()) == ([1, -3], [-6, -6])


def test_ctc_ignores_what_pads_the_data(ctx):
    scores = nd.array([[[0, 0]], [[np.nan, np.inf]]])
    scores.attach_grad()
    with mx.autograd.record():
        loss = nd.ctc_loss(scores, nd.array([[1]]), nd.array([1]), use_data_lengths=True)
    loss.backward()
    np.testing.assert_allclose(loss.asnumpy(), [np.log(2)])
    np.testing.assert_allclose(scores.grad.asnumpy().ravel(), [0.5, -0.5, 0, 0])


def test_an_update_can_write_to_its_weight(ctx):
    weight, momentum = nd.ones(2, dtype="float16"), nd.zeros(2, dtype="float16")
    for _ in range(2):
        nd.sgd_mom_update(weight, nd.ones_like(weight), momentum, lr=0.25, momentum=0.5, out=weight)
    assert (weight.asnumpy().tolist(), momentum.asnumpy().tolist()) == ([0.375] * 2, [-0.375] * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nd.random.gamma(0, 1), "alpha must be positive"),
        (lambda: nd.random.poisson(dtype="int32"), "draws floats"),
        (lambda: nd.linalg.gemm2(nd.ones((2, 3)), nd.ones((2, 3))), "cannot be multiplied"),
        (lambda: nd.linalg.potrf(-nd.eye(2)), "not positive definite"),
        (lambda: nd.linalg.maketrian(nd.ones(4)), "no triangle has 4"),
        (lambda: nd.split_v2(nd.ones(4), (3, 2)), "must rise"),
        (lambda: nd.Crop(nd.ones((1, 1, 2, 2)), h_w=(3, 1)), "does not fit"),
        (lambda: nd.ctc_loss(nd.ones((4, 1, 3)), nd.array([[3]])), "label 3 is out of range"),
        (lambda: mx.sym.RNN(state_size=2, num_layers=1, mode="gru", projection_size=1), "projection_size"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
