"""Each call gives NumPy's result, at once and in a graph, and the two agree on its gradients."""

import numpy as np
import pytest

import oarlock_mx as mx

CALLS = [
    ("np.tanh(a) * 2 - b", (2, 3), (3,)),
    ("np.sum(a * b)", (), (2, 0)),
    ("(a > b).astype('float32') + a.mean(axis=-1, keepdims=True)", (2, 3), ()),
    ("np.where(a > 0, a, b)", (2, 3), (3,)),
    ("a @ b", (3,), (2, 3, 4)),
    ("np.concatenate([a.T.reshape(-1), b, np.ones(2, 'float32')])", (2, 3), (0,)),
    ("np.stack([a, b], -1)", (), ()),
]


def gradients(compute, values):
    arrays = [mx.np.array(each) for each in values]
    for each in arrays:
        each.attach_grad()
    with mx.autograd.record():
        result = compute(*arrays)
    result.backward()
    return result, [each.grad.asnumpy() for each in arrays]


@pytest.mark.parametrize(("text", "shapes"), [(text, shapes) for text, *shapes in CALLS])
def test_a_call(text, shapes):
    rng = np.random.default_rng(0)
    values = [np.asarray(rng.normal(size=shape), "float32") for shape in shapes]
    expected = eval(text, {"np": np, **dict(zip("ab", values))})
    result, grads = gradients(lambda *arrays: eval(text, {"np": mx.np, **dict(zip("ab", arrays))}), values)
    assert type(result) is mx.np.ndarray and (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result.asnumpy(), expected, 1e-5, 1e-6)

    variables = {name: mx.sym.Variable(name).as_np_ndarray() for name in "ab"[: len(shapes)]}
    symbol = mx.sym.load_json(eval(text, {"np": mx.sym.np, **variables}).tojson())
    with mx.np_shape():
        planned, planned_grads = gradients(mx.gluon.SymbolBlock(symbol, list(variables.values())), values)
    for ours, theirs in zip([planned.asnumpy(), *planned_grads], [expected, *grads]):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)
