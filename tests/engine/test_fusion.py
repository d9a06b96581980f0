"""Each pattern gives the numbers of the operators that it replaces, dropout's included."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.cpu import compiling
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.compiler.fusion import PATTERNS
from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.ir.arrays import FLOAT16, FLOAT32
from oarlock_engine.ir.devices import HOST
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.randomness import RandomStream, drawing_from

F, var = mx.sym, mx.sym.Variable


class PortablyFused(Backend):
    kernels = {operator: [] for operator, _ in PATTERNS if operator is not Chain}


def run(symbol, values, backend, fixed, is_train, half, grad_req):
    rng = np.random.default_rng(1)
    grads = {name: np.ones_like(value) for name, value in values.items() if name not in fixed}
    executor = GraphExecutor(Planner(symbol._graph, HOST, {}, Mode(half), backend), values, grads)
    with drawing_from(RandomStream(3)):
        outputs = [each.copy() for each in executor.forward({}, is_train, tuple((name, grad_req) for name in grads))]
    plan = executor.backward([rng.normal(size=each.shape).astype(FLOAT32) for each in outputs]).plan
    return [*outputs, *grads.values()], plan.kernels


def check(symbol, values, fixed=(), is_train=True, half=None, grad_req="write"):
    """How often each operator ran, on the CPU's kernels."""
    rng, names = np.random.default_rng(0), symbol.list_arguments()
    values = {name: rng.normal(size=each) if type(each) is tuple else each for name, each in values.items()}
    shapes = symbol.infer_shape(**{name: np.shape(values[name]) for name in names if name in values})[0]
    values = {
        name: np.array(values[name] if name in values else rng.normal(size=shape) / shape[-1] ** 0.5, FLOAT32)
        for name, shape in zip(names, shapes)
    }
    expected, _ = run(symbol, values, Backend(HOST), fixed, is_train, None, grad_req)
    for backend in (PortablyFused(HOST), type(backend_for(HOST))(HOST)):
        found, kernels = run(symbol, values, backend, fixed, is_train, half, grad_req)
        for result, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(result, right, atol=(0.01 if half else 2e-5) * max(1, np.abs(right).max()))
    fused = [kernel for task, kernel in kernels if type(task.op) in dict(PATTERNS)]
    assert "portable" not in fused
    return Counter(task.op.name for task, _ in kernels)


@pytest.fixture(autouse=True, scope="module", params=[1, 3], ids="{}-threads".format)
def threads(request):
    with mock.patch.multiple(compiling, thread_count=lambda: request.param, LEAST_SHARE=1, LEAST_COMPILED=1):
        yield


def into_heads(x, heads):
    return F.reshape(F.transpose(F.reshape(x, (0, 0, heads, -1)), (0, 2, 1, 3)), (-3, 0, 0))


def from_heads(x, heads):
    return F.reshape(F.transpose(F.reshape(x, (-4, -1, heads, 0, 0)), (0, 2, 1, 3)), (0, 0, -1))


def for_each_head(x, heads):
    return F.reshape(F.broadcast_axis(F.expand_dims(x, 1), axis=1, size=heads), (-3, -2))


def weights_of(scores, masking, heads, dropout):
    if masking == "lengths":
        weights = F.softmax(scores, for_each_head(F.cast(var("lengths"), "int32"), heads), use_length=True)
    elif masking == "where":
        mask = for_each_head(var("mask"), heads)
        weights = F.softmax(F.where(mask, scores, -1e18 * F.ones_like(scores))) * mask
    elif masking == "bias":
        by_head = F.reshape(scores, (-4, -1, heads, 0, 0))
        weights = F.reshape(F.softmax(F.broadcast_add(by_head, var("bias"))), (-3, 0, 0))
    elif masking == "padding":
        weights = F.softmax(F.broadcast_add(F.expand_dims(for_each_head(var("padding"), heads), 1), scores))
    else:
        weights = F.softmax(scores, temperature=1.5)
    return F.Dropout(weights, dropout) if dropout else weights


@settings(max_examples=120, deadline=None)
@given(
    form=st.sampled_from(["split", "apart", "turned", "self", "cross"]),
    masking=st.sampled_from([None, "lengths", "where", "bias", "padding"]),
    batch=st.integers(1, 3),
    heads=st.integers(1, 3),
    lengths=st.tuples(*[st.sampled_from([1, 2, 7, 16, 33, 130])] * 2),
    width=st.sampled_from([1, 5, 16, 40]),
    dropout=st.sampled_from([0, 0.3]),
    is_train=st.booleans(),
    grad_req=st.sampled_from(["write", "add"]),
    fixed=st.sampled_from([(), (), ("keys", "both"), ("queries", "values", "bias", "padding")]),
)
def test_attention(form, masking, batch, heads, lengths, width, dropout, is_train, grad_req, fixed):
    queries, keys = (lengths[0],) * 2 if form in ("split", "self") else lengths
    rng, units = np.random.default_rng(2), heads * width
    values = {
        "lengths": rng.integers(0, keys + 2, (batch, queries)),
        "mask": rng.integers(0, 2, (batch, queries, keys)),
        "bias": (1, heads, queries, keys),
        "padding": -1e4 * rng.integers(0, 2, (batch, keys)) * (np.arange(keys) > 0),
    }
    weigh = lambda scores: weights_of(scores, masking, heads, dropout)  # noqa: E731
    if form == "self":
        values["all"], data = (queries, batch, 3 * units), var("all")
        scores = F.contrib.interleaved_matmul_selfatt_qk(data, heads=heads)
        output = F.contrib.interleaved_matmul_selfatt_valatt(data, weigh(scores), heads=heads)
    elif form == "cross":
        values |= {"queries": (queries, batch, units), "both": (keys, batch, 2 * units)}
        scores = F.contrib.interleaved_matmul_encdec_qk(var("queries"), both := var("both"), heads=heads)
        output = F.contrib.interleaved_matmul_encdec_valatt(both, weigh(scores), heads=heads)
    else:
        values |= {"all": (batch, queries, 3 * units), "queries": (batch, queries, units)}
        values |= {"keys": (batch, keys, units), "values": (batch, keys, 2 * units)}
        parts = F.split(var("all"), 3, axis=2) if form == "split" else map(var, ("queries", "keys", "values"))
        query, key, value = (into_heads(part, heads) for part in parts)
        if form == "turned":
            scores = F.batch_dot(query, F.swapaxes(key, 1, 2)) / width**0.5
        else:
            scores = F.batch_dot(F.contrib.div_sqrt_dim(query), key, transpose_b=True)
        output = from_heads(F.batch_dot(weigh(scores), value), heads)
    assert check(output, values, ("lengths", "mask", *fixed), is_train, grad_req=grad_req) == {"attention": 1}


def attend(query, key, value):
    return F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True)), value)


def test_attention_of_an_array_to_itself():
    x = var("x")
    assert check(attend(x, x, x), {"x": (2, 5, 4)}) == {"attention": 1}


def test_a_split_with_a_part_left_over_is_still_run():
    query, key, value, rest = F.split(var("x"), 4, axis=2)
    assert check(attend(query, key, value) + rest, {"x": (2, 5, 16)})["SliceChannel"] == 1
    assert check(attend(query, key, key), {"x": (2, 5, 16)})["attention"] == 1


def test_heads_that_are_also_read_elsewhere_get_both_gradients():
    query, key, value = (into_heads(part, 2) for part in F.split(var("x"), 3, axis=2))
    assert check(F.Group([attend(query, key, value), key * 2]), {"x": (2, 5, 24)})["attention"] == 1


def test_a_blocked_gradient_stays_blocked():
    x = var("x")
    assert check(attend(x, F.BlockGrad(x), x), {"x": (2, 5, 4)})["attention"] == 1


@pytest.mark.parametrize("also", ["weights", "filler"])
def test_scores_that_something_else_needs_are_not_fused(also):
    x = var("x")
    scores = F.batch_dot(x, x, transpose_b=True)
    weights = F.softmax(F.where(var("mask"), scores, filler := F.ones_like(scores) * -9))
    group = F.Group([F.batch_dot(weights, x), {"weights": weights, "filler": filler}[also]])
    assert "attention" not in check(group, {"x": (2, 5, 4), "mask": np.tri(5)[None].repeat(2, 0)}, ["mask"])


def test_a_softmax_over_the_queries_is_not_attention():
    x = var("x")
    assert "attention" not in check(F.batch_dot(F.softmax(F.batch_dot(x, x), axis=1), x), {"x": (2, 4, 4)})


def encoder(x, dropout):
    def dense(data, units):
        return F.FullyConnected(data, num_hidden=units, flatten=False)

    query, key, value = (into_heads(part, 2) for part in F.split(dense(x, 96), 3, axis=2))
    weights = F.Dropout(F.softmax(F.batch_dot(query, key, transpose_b=True) * 0.25), dropout)
    x = F.LayerNorm(F.Dropout(dense(from_heads(F.batch_dot(weights, value), 2), 32), dropout) + x)
    return F.LayerNorm(x + F.Dropout(dense(F.LeakyReLU(dense(x, 64), act_type="gelu"), 32), dropout))


@pytest.mark.parametrize("half", [None, FLOAT16])
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_an_encoder_is_fused_in_any_precision(half, grad_req):
    ran = check(encoder(encoder(var("x"), 0.2), 0.1), {"x": (3, 9, 32)}, half=half, grad_req=grad_req)
    assert (ran["attention"], ran["LayerNorm with its residual"], ran["Dropout"], ran["transpose"]) == (2, 4, 0, 0)


def test_dropouts_keep_their_keys_when_one_is_moved_past_another():
    x = var("x")
    first, second = F.Dropout(x, 0.5), F.Dropout(x * 2, 0.5)
    assert check(F.LayerNorm(first + F.relu(second)), {"x": (4, 20)})["Dropout"] == 1


def test_values_that_come_from_a_later_attention():
    x, y = var("x"), var("y")
    value = F.swapaxes(F.swapaxes(attend(y, y, y), 0, 1), 0, 1)
    assert check(attend(x, x, value), {"x": (2, 5, 4), "y": (2, 5, 4)})["attention"] == 2


def test_a_chain_may_branch_and_broadcast():
    x, inner = var("x"), F.broadcast_add(F.broadcast_mul(var("x"), var("scale")), var("shift"))
    gelu = 0.5 * inner * (1 + F.tanh(0.8 * (inner + 0.045 * inner**3)))
    for grad_req in ("write", "add"):
        shapes = {"x": (3, 4, 5, 19), "scale": (3, 1, 5, 1), "shift": (19,)}
        assert check(gelu - x, shapes, grad_req=grad_req) == {"elementwise chain": 1}


@pytest.mark.parametrize("gate", [(2, 20, 1, 1), (1, 20, 1, 1), (2, 1, 3, 7), (7,), (3, 7), (1,), (20, 1, 1)])
def test_a_chain_broadcasts_over_channels_last_data(gate):
    features = F.Convolution(var("x"), num_filter=20, kernel=(1, 1))
    ran = check(F.relu(F.broadcast_mul(features, var("gate"))), {"x": (2, 4, 3, 7), "gate": gate})
    assert ran == {"Convolution": 1, "elementwise chain": 1}


def test_a_result_that_is_needed_elsewhere_ends_a_chain():
    inner = F.exp(var("x") * 0.5)
    assert check(F.Group([F.tanh(inner * 2), inner]), {"x": (5, 7)}) == {"elementwise chain": 2}


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(
    ("shape", "temperature", "options"), [((5, 37), None, {}), ((2, 3, 16), 0.7, {"keepdims": True, "mode": "wrap"})]
)
def test_a_cross_entropy_is_one_task(shape, temperature, options, grad_req):
    scores = var("scores")
    labels = np.random.default_rng(0).integers(-3, shape[-1] + 3, shape[:-1])
    loss = F.pick(F.log_softmax(scores, temperature=temperature), var("labels"), **options)
    ran = check(F.Group([loss, F.sum(scores)]), {"scores": shape, "labels": labels}, ["labels"], grad_req=grad_req)
    assert ran["log_softmax with its pick"] == 1


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_a_dense_layer_reads_a_transposed_weight_where_it_lies(grad_req):
    layer = F.FullyConnected(var("x"), F.transpose(var("w")), num_hidden=19, flatten=False)
    assert check(layer, {"x": (3, 5, 37), "w": (37, 19)}, grad_req=grad_req) == {"FullyConnected": 1}
