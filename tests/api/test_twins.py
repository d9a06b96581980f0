"""What can be written for both an NDArray and a Symbol gives the same values and gradients."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx._operand import _FLUENT, BINARY
from oarlock_mx.symbol._indexing import standing_for_arrays
from tests.support.compare import assert_close

WITH_ARGUMENTS = """
    x.argmax(1); x.argmin(0, True); x.argsort(0, False); x.topk(1, 2, 'value'); x.sort(0); x.clip(0.3, 0.6)
    x[:1].broadcast_axes(0, 3); x[:1].broadcast_like(y); x[:1].broadcast_to((2, 0)); x.reshape_like(y.T)
    x.reshape(1, 4, 1, 2).depth_to_space(2); x.reshape(1, 1, 2, 4).space_to_depth(2); x.flip(1); x.swapaxes(0, 1)
    x.reshape(1, 1, 2, 4).pad('edge', (0, 0, 0, 0, 1, 1, 0, 2)); (x * 3).one_hot(3); x.pick(y[:, 0] * 4); x.take(y * 2)
    x.repeat(2); x.repeat(2, 1); x.tile((2, 1)); x.slice((0, 1), (1, 3)); x.slice_axis(1, 1, None); x.slice_like(y[:1])
    x.split(2)[1]; x.split_v2((1,), 1)[1]; x.sum(1, True); x.mean(0); x.norm(1, 0); x.transpose((1, 0)); x.diag(1)
    x.reshape(-1, 1); x.reshape(-1, 0); x.reshape(4, 2); x.reshape(0, -1, 2); x.reshape(-1); x.reshape([8, 1])
    x.reshape(-1, 0, reverse=True); x.reshape(shape=(1, 8)); x.reshape(np.int64(8), 1); x.T; x[0].T
    x.expand_dims(1); x.expand_dims(0, True); x[:1].squeeze(0, inplace=True); x.flatten(inplace=True)
    x.astype('float64'); x.astype(np.float32, copy=False); -x; abs(x); x.as_nd_ndarray()
    x[0]; x[-1]; x[1, 2]; x[1:]; x[::-1]; x[:, -2]; x[:5, 1::2]; x[0][0]
    F.contrib.isnan(x); F.contrib.isinf(x / 0); F.contrib.isfinite(x); F.add(x, y[0]); F.lesser(x[:, :1], y)
    F.random.multinomial(x / x, 3) * 0
"""
EXPRESSIONS = [each.strip() for line in WITH_ARGUMENTS.strip().splitlines() for each in line.split(";")]
EXPRESSIONS += [f"x.{name}()" for name in _FLUENT.split() if f".{name}(" not in WITH_ARGUMENTS]
OPERANDS = [("x", "y"), ("x", "0.5"), ("2", "x"), ("x", "True"), ("np.float32(0.7)", "x")]
EXPRESSIONS += [f"{a} {sign} {b}" for sign in "+ - * / % ** == != < <= > >=".split() for a, b in OPERANDS]  # noqa: SIM905
EXPRESSIONS += [f"F.{name}({a}, {b})" for name in BINARY for a, b in OPERANDS[:3]]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_the_same_for_both(expression, ctx):
    arrays = dict(zip("xy", map(mx.nd.array, np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 4)))))
    for array in arrays.values():
        array.attach_grad()
    with mx.autograd.record():
        eager = eval(expression, {"F": mx.nd, "np": np, **arrays})
    head = (mx.nd.arange(eager.size) + 1).reshape(eager.shape).astype(eager.dtype)
    eager.backward(head)

    with standing_for_arrays():
        symbol = eval(expression, {"F": mx.sym, "np": np, "x": mx.sym.var("x"), "y": mx.sym.var("y")})
    used = {name: arrays[name] for name in symbol.list_arguments()}
    executor = symbol.bind(ctx, used, {name: array.zeros_like() for name, array in used.items()})
    (planned,) = executor.forward(is_train=True)
    executor.backward(head)
    assert_close(planned.asnumpy(), eager.asnumpy())
    assert_close([grad.asnumpy() for grad in executor.grad_arrays], [array.grad.asnumpy() for array in used.values()])


def test_every_method_that_both_have_is_compared():
    need_values = {"as_in_context", "asnumpy", "asscalar", "backward", "copy", "detach", "wait_to_read"}
    shared = {name for name in dir(mx.nd.NDArray) if hasattr(mx.sym.Symbol, name) and name[0] != "_"} - need_values
    shared.remove("as_np_ndarray")  # tests/api/numpy compares what follows it.
    assert [name for name in shared if not any(f".{name}" in expression for expression in EXPRESSIONS)] == []


def test_elsewhere_an_index_chooses_an_output():
    x = mx.sym.var("x")
    assert x[0].name == x[:1].name == "x"
    with standing_for_arrays():
        assert [part.name for part in x] == ["x"]
        assert x.split(1, name="parts")[0].name == "parts"


@pytest.mark.parametrize("at", range(4))
def test_max_pooling_passes_a_nan_on(at, ctx):
    data = mx.nd.array(np.where(np.arange(4) == at, np.nan, 1).reshape(1, 1, 2, 2))
    (planned,) = mx.sym.Pooling(mx.sym.var("x"), kernel=(2, 2)).eval(x=data)
    assert np.isnan([planned.asscalar(), mx.nd.Pooling(data, kernel=(2, 2)).asscalar()]).all()


def test_a_hybridized_block_indexes_rows_and_finds_exact_indices(ctx):
    block = mx.gluon.nn.HybridLambda(lambda F, x: x[0].argmax(0))
    block.hybridize()
    assert block(mx.nd.array([np.arange(5000) == at for at in (4099, 7)], dtype="float16")).asscalar() == 4099
