import collections

import numpy as np
import pytest
from scipy import stats

import oarlock_mx as mx
from oarlock_engine.ir import keys
from oarlock_mx import nd

DRAWS = 20_000
# The seed is fixed, so a test that passes once always does.
UNLIKELY = 1e-3


@pytest.fixture(autouse=True)
def seeded(ctx):
    mx.random.seed(11)


def fits(sample, distribution):
    return stats.kstest(sample.asnumpy().ravel(), distribution.cdf).pvalue > UNLIKELY


def test_uniform():
    sample = nd.random.uniform(-1, 3, DRAWS)
    assert fits(sample, stats.uniform(-1, 4))
    assert -1 <= sample.min().asscalar() < sample.max().asscalar() < 3


@pytest.mark.parametrize("draw", [lambda: nd.random.uniform(shape=4), lambda: nd.random.uniform_like(nd.ones(4))])
def test_a_uniform_draw_has_a_finite_logarithm(draw, monkeypatch):
    monkeypatch.setattr(keys, "uniform", lambda xp, key, shape: xp.zeros(shape, np.float32))
    assert np.isfinite(draw().log().asnumpy()).all()


def test_normal():
    assert fits(nd.random.normal(1, 2, DRAWS), stats.norm(1, 2))
    assert fits(mx.random.randn(DRAWS // 4, 4, loc=-3, dtype="float64"), stats.norm(-3, 1))


def test_neighbours_and_successive_calls_are_uncorrelated():
    first, second = (nd.random.normal(shape=DRAWS).asnumpy() for _ in range(2))
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > UNLIKELY


def test_arrays_of_parameters_give_a_distribution_each():
    low, high = nd.array([0, 10]), nd.array([1, 30])
    uniform, normal = nd.random.uniform(low, high, DRAWS), nd.random.normal(low, high, DRAWS)
    assert fits(uniform[0], stats.uniform(0, 1)) and fits(uniform[1], stats.uniform(10, 20))
    assert fits(normal[0], stats.norm(0, 1)) and fits(normal[1], stats.norm(10, 30))


def test_randint_is_even_and_leaves_out_high():
    drawn, counts = np.unique(nd.random.randint(-2, 5, DRAWS).asnumpy(), return_counts=True)
    assert drawn.tolist() == list(range(-2, 5))
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_randint_fills_every_bit_of_a_wide_range():
    sample = nd.random.randint(-(2**62), 2**62, DRAWS, "int64")
    assert fits(sample, stats.uniform(-(2.0**62), 2.0**63))
    assert stats.chisquare(np.bincount(sample.asnumpy() % 16)).pvalue > UNLIKELY


def test_shuffle_moves_whole_rows_into_every_order_equally_often():
    rows = nd.array([[0, 0], [1, 1], [2, 2]])
    orders = collections.Counter(tuple(nd.random.shuffle(rows).asnumpy().ravel()) for _ in range(600))
    assert len(orders) == 6
    assert all(order[::2] == order[1::2] and sorted(order[::2]) == [0, 1, 2] for order in orders)
    assert stats.chisquare(list(orders.values())).pvalue > UNLIKELY


def test_multinomial_follows_each_row():
    probabilities = np.array([[0.1, 0, 0.6, 0.3], [0, 0.5, 0.5, 0]])
    drawn, logs = (array.asnumpy() for array in nd.random.multinomial(nd.array(probabilities), DRAWS, get_prob=True))
    for row, sample in zip(probabilities, drawn):
        counts = np.bincount(sample, minlength=4)
        assert not counts[row == 0].any()
        assert stats.chisquare(counts[row > 0], DRAWS * row[row > 0]).pvalue > UNLIKELY
    np.testing.assert_allclose(np.exp(logs), np.take_along_axis(probabilities, drawn, 1), rtol=1e-6)


def test_a_row_of_zeros_does_not_disturb_the_others():
    drawn = nd.random.multinomial(nd.array([[0, 1], [0, 0], [1, 0]]), 50).asnumpy()
    assert (drawn[0] == 1).all() and (drawn[2] == 0).all()


def test_out_decides_shape_and_dtype():
    weight = nd.zeros((DRAWS // 4, 4), dtype="float64")
    assert mx.random.uniform(-1, 1, out=weight) is weight
    assert fits(weight, stats.uniform(-1, 2))


def test_defaults():
    arrays = nd.random.uniform(), nd.random.randn(), nd.random.randint(0, 2), nd.random.multinomial(nd.ones(1))
    assert [(array.shape, array.dtype) for array in arrays] == [((1,), np.float32)] * 2 + [((1,), np.int32)] * 2


def test_a_seed_gives_the_same_draws_on_any_device():
    def draw(ctx):
        mx.random.seed(5)
        with ctx:
            arrays = nd.random.uniform(shape=9), nd.random.randint(0, 99, 9), nd.random.shuffle(nd.arange(9))
        return [array.asnumpy().tolist() for array in arrays]

    assert draw(mx.current_context()) == draw(mx.cpu())


def test_a_symbol_draws_anew_at_each_forward(ctx):
    executor = mx.sym.random.normal(1, 2, DRAWS, name="noise").bind(ctx, {})
    first, second = (executor.forward()[0].copy() for _ in range(2))
    assert fits(first - second, stats.norm(0, 8**0.5))


def test_a_symbol_gives_log_probabilities_by_default():
    assert mx.sym.random.multinomial(mx.sym.var("p"), name="m").list_outputs() == ["m_output0", "m_output1"]


def test_parameters_of_two_kinds_are_refused():
    with pytest.raises(ValueError, match="uniform takes only numbers or only NDArrays, not int and NDArray"):
        nd.random.uniform(0, nd.ones(2))


def test_a_symbol_of_randn_takes_the_shape_of_its_data():
    (drawn,) = mx.sym.random.randn(data=mx.sym.ones((2, 3)), loc=5, scale=0, dtype="float64").eval()
    assert (drawn.dtype, drawn.asnumpy().tolist()) == (np.float64, [[5] * 3] * 2)
