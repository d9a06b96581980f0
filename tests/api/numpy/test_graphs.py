"""A graph's calls are expanded wherever it goes: into ONNX, and into the body of a loop or a branch."""

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock_mx as mx
from oarlock_engine.formats.symbol_json import outline


class Calling(mx.gluon.HybridBlock):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def hybrid_forward(self, F, x):
        return eval(self.text, {"F": F, "np": F.np, "npx": F.npx, "x": x})


def sample(*shape):
    return mx.np.array(np.random.default_rng(0).normal(size=shape), "float32")


@pytest.mark.parametrize(
    ("text", "is_batch_free"),
    [
        ("np.tanh(x - x.mean(-1, keepdims=True)) / (x.std(1, keepdims=True) + 1)", True),
        ("npx.softmax(x @ x.transpose(0, 2, 1)).reshape(-1, 9) + np.arange(9)", True),
        ("np.concatenate([np.where(x > 0, x, 0), np.zeros_like(x)], 1).argmax(-1)", True),
        ("np.einsum('bij,bkj->bik', x, np.tril(x)) * np.expand_dims(x.sum((1, 2)), (1, 2))", True),
        ("np.stack(np.split(x, 2, -1)).clip(0, 1).max(0) + np.maximum(x, 1)[:, :, 1:3]", True),
        ("np.roll(x, 1, 0) / x.var(0, ddof=1)", False),
    ],
)
def test_export_to_onnx(text, is_batch_free, tmp_path):
    with mx.np_shape():
        symbol = Calling(text)(mx.sym.Variable("data").as_np_ndarray())
        path = str(mx.onnx.export_model(symbol, {}, [(2, 3, 4)], onnx_file_path=tmp_path / "model.onnx"))
    assert bool(onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param) == is_batch_free
    x = sample(5 if is_batch_free else 2, 3, 4)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"data": x.asnumpy()})
    np.testing.assert_allclose(found, Calling(text)(x).asnumpy(), 1e-4, 1e-5, strict=True)


class Looping(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        def step(row, state):
            row, state = row.as_np_ndarray(), state.as_np_ndarray()
            state = F.np.tanh(F.np.outer(row, state).sum(1) + state) * (row > -1)
            return state.mean(keepdims=True), state

        means, last = F.contrib.foreach(step, x, F.np.ones(3))
        last = last.as_np_ndarray()
        chosen = F.contrib.cond(last.sum(keepdims=True) > 0, lambda: F.np.exp(last), lambda: -last)
        return means.as_np_ndarray() * chosen.as_np_ndarray()


@mx.use_np
def test_the_bodies_of_loops_and_branches():
    found = []
    for is_hybridized in (False, True):
        block, x = Looping(), sample(4, 3)
        block.hybridize(is_hybridized)
        x.attach_grad()
        with mx.autograd.record():
            y = block(x)
        y.backward()
        found.append([y.asnumpy(), x.grad.asnumpy()])
    np.testing.assert_allclose(*found, 1e-5, 1e-6)
    assert found[0][1].any()


@mx.use_np
def test_a_hybridized_block_gives_integers_their_gradient():
    block, x = Calling("np.flip(x) * 3"), mx.np.arange(3, dtype="int32")
    block.hybridize()
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert x.grad.tolist() == [3, 3, 3]


@pytest.mark.parametrize("text", ["np.delete(x, slice(1, None, 2))", "np.repeat(x[:2], [n // 4, n // 4])"])
def test_inference_makes_no_array(text):
    symbol = eval(text, {"np": mx.sym.np, "x": mx.sym.Variable("x").as_np_ndarray(), "n": 2**40})
    assert symbol.infer_shape(x=(2**40,))[1] == [(2**39,)]


def test_a_short_file_cannot_ask_for_long_work():
    x = mx.sym.Variable("x").as_np_ndarray()
    with pytest.raises(mx.MXNetError, match="too many operators"):
        mx.sym.np.polyval(x, x).infer_shape(x=(2**40,))
    text = mx.sym.np.array_split(x, 123)[0].tojson()
    assert outline(text, "It").nodes > 123
    with pytest.raises(mx.MXNetError, match="not those of a call"):
        mx.sym.load_json(text.replace(", 123]", ", 123000000000]"))
