import logging

import numpy as np
import pytest

import oarlock_mx as mx

each_random = pytest.mark.parametrize("name", ["uniform", "normal", "orthogonal", "xavier", "msraprelu"])


def filled(initializer, shape=(4, 6), name="fc_weight", attrs=None, dtype="float32"):
    array = mx.nd.array(np.full(shape, 7), dtype=dtype)
    initializer(mx.init.InitDesc(name, attrs), array)
    return array.asnumpy()


@each_random
def test_only_mx_seed_decides_the_values(name, ctx):
    def drawn(seed, numpy_seed):
        mx.random.seed(seed)
        np.random.seed(numpy_seed)
        return filled(mx.init.create(name))

    with mx.cpu():
        first = drawn(1, 1)
    np.testing.assert_array_equal(drawn(1, 2), first)
    assert np.random.random() == np.random.RandomState(2).random()
    assert not np.array_equal(filled(mx.init.create(name)), first)
    assert not np.array_equal(drawn(2, 1), first)


@each_random
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_every_dtype_starts_from_the_same_values(name, dtype, ctx):
    mx.random.seed(0)
    expected = filled(mx.init.create(name))
    mx.random.seed(0)
    np.testing.assert_allclose(filled(mx.init.create(name), dtype=dtype), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (4, 2, 2, 2), (5,)])
def test_orthogonal_weights_have_one_singular_value(shape):
    matrix = filled(mx.init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_xavier_reaches_its_bound():
    mx.random.seed(0)
    assert np.abs(filled(mx.init.Xavier(factor_type="in"), (500, 3, 2, 2))).max() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("name", "value"), [("a_bias", 0), ("a_gamma", 1), ("a_moving_mean", 0), ("a_moving_var", 1)])
def test_names_other_than_weights_get_fixed_values(name, value):
    assert (filled(mx.init.Constant(5), name=name) == value).all()


@pytest.mark.parametrize("value", [np.float32(2), [1, 2], np.array([1, 2]), mx.nd.array([1, 2])], ids=type)
def test_a_variables_own_initializer_wins_whatever_its_name(value):
    attrs = mx.sym.Variable("anchors", init=mx.init.Constant(value)).list_attr()
    assert (filled(mx.init.Zero(), (3, 2), "anchors", attrs) == np.asarray(value)).all()


def test_a_subclass_need_not_call_the_constructor():
    class Three(mx.init.Initializer):
        def __init__(self):
            self.value = 3

        def _init_weight(self, name, array):
            array[:] = self.value

    assert (filled(Three()) == 3).all()
    assert Three().dumps() == '["three", {}]'


def test_load_reads_a_file(tmp_path):
    mx.nd.save(tmp_path / "a.params", {"arg:fc_weight": mx.nd.array([1, 2], dtype="float64")})
    assert filled(mx.init.Load(tmp_path / "a.params"), (2,)).tolist() == [1, 2]


def test_verbose_logs_each_array(caplog):
    with caplog.at_level(logging.INFO):
        filled(mx.init.Constant(2).set_verbosity(True))
    assert caplog.messages == ["Initialized fc_weight: 2.0"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: filled(mx.init.One(), name="anchors"), "'anchors'.*init="),
        (lambda: filled(mx.init.Xavier(), (3,)), r"'fc_weight' has shape \(3,\)"),
        (lambda: filled(mx.init.Bilinear()), "4 axes"),
        (lambda: filled(mx.init.Constant([1, 2])), r"\(2,\) cannot fill 'fc_weight'"),
        (lambda: filled(mx.init.Load({})), "'fc_weight'.*default_init"),
        (lambda: filled(mx.init.Load({"fc_weight": np.ones(6)})), r"'fc_weight' has shape \(4, 6\).*\(6,\)"),
        (lambda: filled(mx.init.Mixed(["conv"], [mx.init.One()])), "'fc_weight' matches none"),
        (lambda: mx.init.Mixed(["a", "b"], [mx.init.One()]), "2 patterns for 1"),
        (lambda: mx.init.Xavier("normal"), "rnd_type 'normal'"),
        (lambda: mx.init.MSRAPrelu("both"), "factor_type 'both'"),
        (lambda: mx.init.create("glorot"), "'glorot'.*xavier"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
