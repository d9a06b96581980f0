"""Each call gives NumPy's result, at once and in a graph, and its gradients are those of finite differences."""

import re
import types

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.numpy._methods import FUNCTIONS

SHAPES = {"a": (2, 3), "b": (2, 3), "v": (3,), "w": (4,), "m": (3, 3), "t": (2, 3, 4), "s": (), "e": (2, 0)}
"""These are floats between 0.1 and 0.9. `i` and `j` are small integers."""

CALLS = """
np.tanh(a) * 2 - v
np.sum(s * e), np.mean(a, 0), np.prod(e, 1), np.cumsum(e), np.dot(e, e.T), np.tile(e, 2), np.sort(e)
(a > s).astype('float32') + a.mean(axis=-1, keepdims=True)
np.sin(a), np.cos(a), np.tan(a), np.arcsin(a), np.arccos(a), np.arctan(a)
np.sinh(a), np.cosh(a), np.arcsinh(a), np.arccosh(a + 1), np.arctanh(a)
np.exp(a), np.expm1(a), np.log(a), np.log2(a), np.log10(a), np.log1p(a), np.sqrt(s), np.cbrt(a), np.square(a)
np.degrees(a), np.radians(a), np.rad2deg(a), np.deg2rad(a), np.reciprocal(a), np.negative(a), np.positive(a)
np.abs(a - 0.5), np.absolute(i), np.fabs(a), np.sign(a - 0.5), np.copy(a), np.astype(a, 'float32')
np.ceil(a * 3), np.floor(a * 3), np.trunc(a * 3), np.fix(a * 3), np.rint(a * 3)
np.around(a, 1), np.round(a * 100, -1), np.round_(i * 5, -1), np.around(np.astype(i, 'float32') + 0.5)
np.add(a, v), np.subtract(1, a), np.multiply(s, a), np.divide(a, v), np.true_divide(2, a), np.power(a, b), 2**a
np.mod(a, 0.25), np.remainder(i, j + 1), np.floor_divide(i, 2), np.maximum(a, v), np.minimum(a, 0.5)
np.hypot(a, v), np.arctan2(a - 0.5, v - 0.5), np.copysign(a - 0.5, v - 0.5), np.ldexp(a, j)
np.equal(i, j), np.not_equal(i, 1), np.less(a, v), np.less_equal(i, 1.5), np.greater(0.5, a), np.greater_equal(a, b)
np.logical_and(i, j), np.logical_or(i, 0), np.logical_xor(i, j), np.logical_not(i), np.signbit(a - 0.5)
np.bitwise_and(i, j), np.bitwise_or(i, 4), np.bitwise_xor(i, j), np.invert(i), np.bitwise_not(i > 1)
np.lcm(i, j), np.gcd(i, 6)
np.isnan(a), np.isinf(i), np.isfinite(a), np.isposinf(np.where(i, a, np.inf)), np.isneginf(a)
np.nan_to_num(np.where(i > 1, a, np.nan), nan=3), np.nan_to_num(np.where(i > 1, a, -np.inf), neginf=-2)
np.clip(a, 0.3, 0.6), np.clip(i, None, 2), np.clip(a, v, None), np.where(a > 0.5, a, v), np.polyval(w, a)
np.sum(t, (0, 2), keepdims=True), np.sum(i > 1), np.sum(a, dtype='float64'), np.prod(a, 0), np.product(s)
np.max(t, 1), np.amax(i), np.min(a, keepdims=True), np.amin(s), np.argmax(t, -1), np.argmin(a), np.argmax(i > 1, 0)
np.all(i, 0), np.any(i > 2), np.alltrue(e), np.sometrue(e, 1)
np.std(t, (0, 1)), np.var(a, 1, ddof=1, keepdims=True), np.mean(i, dtype='float32'), np.cumsum(t, 1)
np.average(a), np.average(a, 1, v), *np.average(a, 0, b, True)
np.quantile(t, 0.3, (0, 2)), np.quantile(a, np.full(2, 0.5, 'float32'), 1, keepdims=True), np.percentile(w, 80)
np.diff(t, 2), np.diff(a, axis=0, prepend=b), np.diff(i > 1), np.ediff1d(a, v, s)
np.reshape(t, (-1, 2)), np.ravel(a), np.expand_dims(a, -2), np.squeeze(np.expand_dims(s, (0, 1)), 0)
np.transpose(t, (1, -1, 0)), np.swapaxes(t, 0, -1), np.moveaxis(t, (0, 1), (-1, 0))
np.atleast_1d(s), *np.atleast_2d(v, t), np.atleast_3d(v), np.broadcast_to(v, (2, 2, 3)), *np.broadcast_arrays(s, i)
np.flip(t), np.flip(s), np.flipud(a), np.fliplr(a), np.rot90(t, 1, (2, 0)), np.rot90(a, 2), np.rot90(a, -1)
np.roll(a, 4), np.roll(t, (1, -1), (1, 2)), np.tile(v, (2, 2)), np.resize(a, (2, 4))
np.repeat(a, 2), np.repeat(a, [2, 0, 1], 1)
np.concatenate([a.T.reshape(-1), v, np.ones(2, 'float32')]), np.concatenate([a, e], 1), np.stack([s, s], -1)
np.vstack([a, v]), np.row_stack([s, s]), np.hstack([v, s]), np.dstack([a, b]), np.column_stack([m, v]), np.append(a, s)
*np.split(t, 2, -1), *np.split(w, [1, 9]), *np.array_split(w, 3)
*np.vsplit(a, 1), *np.hsplit(a, [1]), *np.dsplit(t, 2)
np.insert(a, 1, v, 0), np.insert(a, [0, -1, 0], s, 1), np.insert(w, j, v), np.insert(a, slice(2), 7)
np.delete(a, 1, 1), np.delete(t, slice(None, None, 2)), np.delete(w, j) * 2
np.delete(w, [-1, 0, 0]), np.delete(w, []), np.delete(w, slice(None)), np.delete(v, [True, False, True])
np.pad(a, 1), np.pad(a, ((1, 0), (0, 2)), constant_values=((1, 2), (3, 4))), np.pad(a, (1, 2), 'edge')
np.pad(a, 5, 'reflect'), np.pad(a, 4, 'symmetric'), np.pad(v, 4, 'wrap'), np.pad(a, 1, 'maximum'), np.pad(a, 1, 'mean')
np.diag(v, -1), np.diag(a, 1), np.diag(a, 5), np.diagflat(a, 1), np.diagonal(t, -1, 2, 0), np.trace(t, 1)
np.tril(t, 1), np.triu(m), np.tril(v), np.tril(i > 1), np.diag_indices_from(m)[1]
np.sort(t, 1), np.sort(a, None), np.argsort(a), np.take(t, j, 1), np.take(a, -1), np.take(w, i * 3, mode='wrap')
np.argwhere(i), np.nonzero(i)[1], np.where(i > 1)[0] + 1, np.unique(i), *np.unique(j, True, True, True)
np.bincount(np.astype(j, 'int64')), np.bincount(j, np.astype(v, 'float64'), 5), *np.unravel_index(j.astype(int), (2, 2))
np.histogram(t, 3)[0], *np.histogram(t, np.arange(3, dtype='float32') / 2), np.histogram(a, 2, (0, 1))[0]
a @ v, v @ t, np.matmul(np.swapaxes(t, 1, 2), m), np.matmul(m, t), np.dot(a, t), np.dot(v, v), np.dot(s, a)
np.inner(a, m), np.outer(a, w), np.vdot(a, b), np.kron(a, v), np.tensordot(a, t), np.tensordot(t, a, ([1], [1]))
np.einsum('ii', m), np.einsum('ij,...jk->...ki', m, t), np.einsum('ij,ijk,k->i', a, t, w), np.einsum('...,...', s, a)
np.einsum('ij,ij->j', a, np.expand_dims(v, 0)), np.einsum('ba,a', i, j)
np.zeros((2, 0), 'int32'), np.ones((), 'float64'), np.full(2, True), np.full((2, 3), v), np.empty(0, 'int8')
np.zeros_like(i), np.ones_like(a, 'int8'), np.full_like(a, 2), np.empty_like(e), np.indices((2, 3), 'int32')
np.arange(1, 7, 2, 'int32'), np.arange(0, dtype='int8'), np.linspace(-2, 1, 5, dtype='int32')
np.linspace(0, 1, 4, False, dtype='float32'), np.logspace(0, 2, 3, dtype='float32'), *np.meshgrid(v, w)
np.eye(2, 3, 1, 'float32'), np.identity(2, 'int32'), np.tri(2, 3, dtype='bool')
np.hanning(5).astype('float32'), np.hamming(4).astype('float32'), np.blackman(1).astype('float32')
np.linalg.norm(t), np.linalg.norm(a, 1, 0), np.linalg.norm(v, 3), np.linalg.norm(t, -np.inf, (2, 0), True)
np.linalg.norm(a, 2), np.linalg.norm(a.T, 'nuc'), np.linalg.norm(a, 'fro'), np.linalg.norm(v, 0)
np.linalg.inv(m + np.diag(v + 2)), np.linalg.det(m), *np.linalg.slogdet(m + np.diag(v + 2))
np.linalg.solve(m + np.diag(v + 2), v), np.linalg.solve(m + np.diag(v + 2), t)
np.linalg.cholesky(m @ m.T + np.diag(v + 1)), np.linalg.svd(t)[1], np.linalg.pinv(a), np.linalg.pinv(a.T)
np.linalg.tensorinv(np.reshape(m + np.diag(v + 2), (3, 1, 3))), np.linalg.tensorsolve(m + np.diag(v + 2), v, (0,))
np.linalg.eigvalsh(m + m.T), np.abs(np.linalg.eigh(m + m.T, 'U')[1])
np.sort(np.linalg.eigvals(np.astype(i.T @ i, 'float64'))), np.sort(np.linalg.eig(np.astype(i @ i.T, 'float64'))[0])
""".strip().splitlines()

ON_HOST = """
np.allclose(a, b), np.isclose(a, a), np.array_equal(a, a), np.array_equiv(a, v), np.count_nonzero(i), np.ptp(a)
np.apply_along_axis(sum, 0, a), np.apply_over_axes(lambda x, axis: x.sum(axis), t, [0]), np.piecewise(v, [v > 0.5], [1])
np.partition(v, 1), np.argpartition(v, 1), np.lexsort((j, v)), np.searchsorted(np.sort(v), w), np.msort(a)
np.choose(i % 2, [a, b]), np.compress(j, v), np.extract(i, a), np.select([i > 1], [a]), np.take_along_axis(a, i % 3, 1)
np.corrcoef(a), np.cov(a), np.correlate(w, v), np.digitize(a, np.sort(v)), np.interp(v, np.sort(w), w), np.trapz(a)
*np.divmod(i, 2), *np.frexp(a), *np.modf(a), np.float_power(a, 2), np.heaviside(a, 1), np.i0(a), np.spacing(a)
*np.histogram2d(v, v), np.histogram_bin_edges(a), np.histogramdd(a.T)[0], np.flatnonzero(i), *np.ix_(j, j)
np.in1d(i, j), np.isin(i, j), np.intersect1d(i, j), np.union1d(i, j), np.setdiff1d(i, j), np.setxor1d(i, j)
np.nanargmax(a), np.nanargmin(a), np.nancumprod(a), np.nancumsum(a), np.nanmax(a), np.nanmin(a, 0), np.nanprod(a)
np.nanmedian(a), np.nanpercentile(a, 30), np.nanquantile(a, 0.3), np.unpackbits(np.packbits(i)), np.unwrap(a * 9)
np.poly(v), np.polyadd(v, w), np.polysub(v, w), np.polymul(v, w), *np.polydiv(w, v), np.polyint(v), np.roots(v[:2])
np.polyfit(v, v, 1), np.vander(v), np.real(a), np.rollaxis(t, 2), np.trim_zeros(j), np.genfromtxt(['1 2'])
*np.tril_indices_from(m), *np.triu_indices_from(m), np.shape(t), np.ndim(t), np.size(t), np.array(i)
np.result_type(a, i).itemsize, np.promote_types('int8', 'uint8').itemsize, np.min_scalar_type(300).itemsize
np.shares_memory(a, a[0]), np.may_share_memory(a[0], a[1])
np.linalg.cond(m), np.linalg.matrix_rank(a), np.linalg.matrix_power(m, 2), np.linalg.multi_dot([a, m, v])
*np.linalg.qr(m), np.linalg.lstsq(m, v, None)[0]
""".strip().splitlines()

# Each has its mean and its standard deviation.
DRAWS = [
    ("np.random.uniform(1, 3, n)", 2, 0.577),
    ("np.random.uniform(np.ones(n), 3)", 2, 0.577),
    ("np.random.rand(n)", 0.5, 0.289),
    ("np.random.normal(1, np.full((), 2), n)", 1, 2),
    ("np.random.randn(n)", 0, 1),
    ("np.random.lognormal(0, 0.5, n)", 1.133, 0.604),
    ("np.random.logistic(1, 2, n)", 1, 3.628),
    ("np.random.gumbel(1, 2, n)", 2.154, 2.565),
    ("np.random.exponential(2, n)", 2, 2),
    ("np.random.rayleigh(2, n)", 2.507, 1.310),
    ("np.random.weibull(2, n)", 0.886, 0.463),
    ("np.random.pareto(20, n)", 0.0526, 0.0555),
    ("np.random.power(3, n)", 0.75, 0.194),
    ("np.random.gamma(4, 2, n)", 8, 4),
    ("np.random.chisquare(8, n)", 8, 4),
    ("np.random.beta(2, 3, n)", 0.4, 0.2),
    ("np.random.randint(2, 5, n)", 3, 0.816),
    ("np.random.choice(3, n, p=[0.5, 0, 0.5])", 1, 1),
    ("np.random.choice(np.arange(n) / n, n // 2, False)", 0.5, 0.289),
    ("np.random.choice(2 * n, n // 2, False, (np.arange(2 * n) < n) / n) / n", 0.5, 0.289),
    ("np.random.multinomial(10, [0.2, 0.1], n) @ np.arange(2)", 8, 1.265),
    ("np.random.multivariate_normal(np.ones(2), np.eye(2) + 1, n).sum(-1)", 2, 2.449),
]

REMOVED = {"round_": np.round, "product": np.prod, "alltrue": np.all, "sometrue": np.any, "row_stack": np.vstack}
REMOVED |= {"trapz": np.trapezoid, "msort": lambda a: np.sort(a, 0), "in1d": lambda a, b: np.isin(a, b).ravel()}
NUMPY = types.SimpleNamespace(**{name: getattr(np, name) for name in np.__all__} | REMOVED)


def values_for(text):
    rng = np.random.default_rng(0)
    values = {name: np.asarray(rng.uniform(0.1, 0.9, shape), "float32") for name, shape in SHAPES.items()}
    values |= {"i": np.array([[0, 3, 1], [2, 2, 5]], "int32"), "j": np.array([2, 0, 2], "int32")}
    return {name: values[name] for name in values if re.search(rf"(?<![\w.']){name}(?![\w'])", text)}


def results(text, module, values):
    return eval(f"[{text}]", {"np": module, **values})


def with_gradients(compute, values):
    """The results, and the gradients of the sum of the sines of those that are floats."""
    arrays = [mx.np.array(each) for each in values.values()]
    trained = [each for each in arrays if each.dtype == "float32"]
    for each in trained:
        each.attach_grad()
    with mx.autograd.record():
        found = compute(*arrays)
        found = [each.as_np_ndarray() for each in (found if isinstance(found, list | tuple) else [found])]
        terms = [mx.np.sin(each).sum() for each in found if each.dtype.kind == "f"]
        total = sum(terms) + sum(each.sum() * 0 for each in trained)
    if trained:
        total.backward()
    return [each.asnumpy() for each in found], [each.grad.asnumpy() for each in trained]


def numpy_slopes(text, values):
    """For each input of floats: a direction, and the slope along it."""
    wide = {name: each.astype("float64") if each.dtype == "float32" else each for name, each in values.items()}
    for name in (name for name, each in values.items() if each.dtype == "float32"):
        direction = np.random.default_rng(1).normal(size=wide[name].shape)
        ends = [results(text, NUMPY, wide | {name: wide[name] + step * direction}) for step in (1e-4, -1e-4)]
        ahead, behind = (sum(np.sin(x).sum(dtype="float64") for x in end if x.dtype.kind == "f") for end in ends)
        yield direction, (ahead - behind) / 2e-4


def assert_all_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, np.asarray(other), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("text", CALLS)
def test_calls(text, ctx):
    values = values_for(text)
    expected = results(text, NUMPY, values)
    found, grads = with_gradients(lambda *arrays: results(text, mx.np, dict(zip(values, arrays))), values)
    assert_all_close(found, expected)
    for grad, (direction, slope) in zip(grads, numpy_slopes(text, values), strict=True):
        np.testing.assert_allclose((grad * direction).sum(), slope, 5e-3, 5e-3)

    # A block needs an input, and some of these calls have none.
    values |= {"unused": np.zeros(1, "int32")}
    variables = {name: mx.sym.Variable(name).as_np_ndarray() for name in values}
    group = mx.sym.Group([*results(text, mx.sym.np, variables), variables["unused"] + 1])
    with mx.np_shape():
        block = mx.gluon.SymbolBlock(mx.sym.load_json(group.tojson()), list(variables.values()))
        planned, planned_grads = with_gradients(block, values)
    assert_all_close([*planned[:-1], *planned_grads], [*expected, *grads])


@pytest.mark.parametrize("text", ON_HOST)
def test_calls_on_the_host(text):
    values = values_for(text)
    found = results(text, mx.np, {name: mx.np.array(each) for name, each in values.items()})
    expected = results(text, NUMPY, values)
    assert [isinstance(each, mx.np.ndarray) for each in found] == [isinstance(each, np.ndarray) for each in expected]
    assert_all_close(map(np.asarray, found), expected)


@pytest.mark.parametrize(("text", "mean", "deviation"), DRAWS)
def test_draws(text, mean, deviation, ctx):
    mx.random.seed(0)
    with mx.np_shape():
        planned = results(text, mx.sym.np, {"n": 4000})[0].as_nd_ndarray().bind(ctx, {}).forward()[0]
    for drawn in (results(text, mx.np, {"n": 4000})[0].asnumpy(), planned.asnumpy()):
        np.testing.assert_allclose([drawn.mean(), drawn.std()], [mean, deviation], atol=0.08 * deviation)


def test_shuffle_changes_the_order_of_rows_in_place():
    rows = mx.np.arange(40).reshape(20, 2)
    assert mx.np.random.shuffle(rows) is None
    assert sorted(rows.tolist()) == np.arange(40).reshape(20, 2).tolist() != rows.tolist()


def test_every_function_has_a_case():
    cases = " ".join([*CALLS, *ON_HOST, *(text for text, *_ in DRAWS), "np.random.shuffle("])
    public = [name for name in FUNCTIONS if not re.search(r"^npx\.|(^|\.)_", name)]
    assert [name for name in public if f"np.{name}(" not in cases] == []


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("np.array([1])", "float32"),
        ("np.array(a.asnumpy().astype('float64'))", "float64"),
        ("i / 2", "float32"),
        ("i + 1.5", "float32"),
        ("np.sqrt(i)", "float32"),
        ("np.mean(i)", "float32"),
        ("i.astype('int64') + a.astype('float16')", "float16"),
        ("(i > 1) + 1", "int64"),
        ("np.sum(i)", "int32"),
        ("np.where(i, 1, 0)", "float32"),
        ("np.arange(3)", "float32"),
        ("np.random.normal(a.astype('float64'))", "float32"),
        ("np.random.choice(3)", "int64"),
        ("np.linalg.eigvals(i @ i.T)", "float64"),
    ],
)
def test_dtypes_that_are_not_numpys(text, dtype):
    assert results(text, mx.np, {name: mx.np.array(each) for name, each in values_for(text).items()})[0].dtype == dtype


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("np.sum(a, 2)", mx.MXNetError, "axis 2"),
        ("np.max(e, 1)", mx.MXNetError, "nothing to choose"),
        ("np.split(v, 2)", ValueError, "equal parts"),
        ("np.take(v, 3)", IndexError, "out of range"),
        ("np.unravel_index(i, (2, 2))", IndexError, "out of range"),
        ("np.einsum('ij,j', a, w)", ValueError, "broadcast"),
        ("np.invert(a)", TypeError, "integers"),
        ("np.exp(a, where=False)", NotImplementedError, "where"),
        ("np.random.normal(0, -a)", ValueError, "scale"),
        ("np.quantile(a, 2)", ValueError, "between"),
        ("np.linalg.eigvals(np.array([[0, 1], [-1, 0]]))", mx.MXNetError, "complex"),
    ],
)
def test_refusals(text, error, words):
    with pytest.raises(error, match=words):
        results(text, mx.np, {name: mx.np.array(each) for name, each in values_for(text).items()})


def test_a_result_never_shares_an_arguments_memory():
    a = mx.np.zeros((1, 3))
    for result in (a.reshape(3), a.reshape(1, 3), mx.np.squeeze(a), mx.np.sum(a, ()), mx.np.atleast_1d(a)):
        result[...] = 1
    assert not a.asnumpy().any()


def test_a_function_on_the_host_refuses_to_lose_a_gradient():
    a = mx.np.ones(3)
    a.attach_grad()
    with mx.autograd.record(), pytest.raises(ValueError, match="gradient of cov"):
        mx.np.cov(a)


def test_the_largest_entry_of_each_eigenvector_and_right_singular_vector_is_positive():
    m = mx.np.array(np.random.default_rng(0).normal(size=(5, 4, 4)))
    left, values, right = mx.np.linalg.svd(m)
    np.testing.assert_allclose((left * values[:, None] @ right).asnumpy(), m.asnumpy(), atol=1e-12)
    for rows in (right, mx.np.linalg.eigh(m)[1].swapaxes(1, 2)):
        assert (rows.max(-1) == abs(rows).max(-1)).all()
