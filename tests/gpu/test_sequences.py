"""The kernels of transformers and recurrent nets, against the CPU's portable ones."""

from collections import Counter

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.kernel import Site
from oarlock_engine.backends.lookup import tuned_backend
from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT32, Layout, Spec
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.randomness import RandomStream, drawing_from
from tests.engine.test_fusion import encoder, from_heads, into_heads, weights_of
from tests.gpu.test_kernels import check as check_case
from tests.operators.case import Case, Draw
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
F, var = mx.sym, mx.sym.Variable
IN_FLOAT32 = Mode()


def completed(symbol, values):
    rng, names = np.random.default_rng(0), symbol.list_arguments()
    values = {name: rng.normal(size=each) if type(each) is tuple else each for name, each in values.items()}
    shapes = symbol.infer_shape(**{name: np.shape(values[name]) for name in names if name in values})[0]
    return {
        name: np.array(values[name] if name in values else rng.normal(size=shape) / shape[-1] ** 0.5, FLOAT32)
        for name, shape in zip(names, shapes)
    }


def run(symbol, values, device, fixed=(), mode=IN_FLOAT32, grad_req="write", seed=3):
    """The outputs and then the gradients, and how often each operator ran on each kernel."""
    rng, values = np.random.default_rng(1), {name: device.array(each) for name, each in values.items()}
    grads = {name: device.array(np.ones(each.shape, FLOAT32)) for name, each in values.items() if name not in fixed}
    executor = GraphExecutor(
        Planner(symbol._graph, device, {}, mode, Backend(HOST) if device is HOST else None), values, grads
    )
    with drawing_from(RandomStream(seed)):
        outputs = [*map(device.to_host, executor.forward({}, True, tuple((name, grad_req) for name in grads)))]
    plan = executor.backward([rng.normal(size=each.shape).astype(FLOAT32) for each in outputs]).plan
    return [*outputs, *map(device.to_host, grads.values())], Counter(
        (task.op.name, name) for task, name in plan.kernels
    )


def check(symbol, values, gpu, fixed=(), half=None, **options):
    values = completed(symbol, values)
    found, kernels = run(symbol, values, gpu, fixed, Mode(half), **options)
    expected, _ = run(symbol, values, HOST, fixed, **options)
    if half:
        for result, right in zip(found, expected, strict=True):
            assert np.linalg.norm(result - right) <= 0.04 * max(np.linalg.norm(right), 1)
    else:
        assert_close(found, expected, 5e-5)
    return kernels


def attention(form, masking, dropout=0, batch=2, heads=3, queries=7, keys=20, width=8):
    queries, rng, units = keys if form in ("split", "self") else queries, np.random.default_rng(2), heads * width
    values = {
        "lengths": rng.integers(0, keys + 2, (batch, queries)),
        "length": np.array([keys - 3, 0, keys + 1])[:batch],
        "mask": rng.integers(0, 2, (batch, queries, keys)),
        "bias": (1, heads, queries, keys),
        "padding": -1e4 * rng.integers(0, 2, (batch, keys)) * (np.arange(keys) > 0),
    }

    def weigh(scores):
        if masking != "length":
            return weights_of(scores, masking, heads, dropout)
        lengths = F.broadcast_to(F.reshape(var("length"), (-1, 1, 1)), (batch, heads, queries))
        return F.Dropout(F.softmax(scores, F.reshape(lengths, (-3, 0)), use_length=True), dropout)

    if form == "self":
        values["all"], data = (queries, batch, 3 * units), var("all")
        scores = F.contrib.interleaved_matmul_selfatt_qk(data, heads=heads)
        return F.contrib.interleaved_matmul_selfatt_valatt(data, weigh(scores), heads=heads), values
    if form == "cross":
        values |= {"queries": (queries, batch, units), "both": (keys, batch, 2 * units)}
        scores = F.contrib.interleaved_matmul_encdec_qk(var("queries"), both := var("both"), heads=heads)
        return F.contrib.interleaved_matmul_encdec_valatt(both, weigh(scores), heads=heads), values
    values |= {"queries": (batch, queries, units), "keys": (batch, keys, units), "values": (batch, keys, 2 * units)}
    query, key, value = (into_heads(var(name), heads) for name in ("queries", "keys", "values"))
    scores = F.batch_dot(query, key, transpose_b=True) / width**0.5
    return from_heads(F.batch_dot(weigh(scores), value), heads), values


@pytest.mark.parametrize(
    ("form", "masking", "sizes", "fixed"),
    [
        ("self", "lengths", {"dropout": 0.3}, ()),
        ("cross", "where", {"dropout": 0.3}, ("mask", "queries")),
        ("apart", "where", {"batch": 3, "heads": 2}, ()),
        ("apart", "bias", {"queries": 1, "width": 1}, ("keys",)),
        ("cross", "padding", {"keys": 700, "batch": 1, "heads": 1, "queries": 5}, ()),
    ],
)
def test_attention_on_cublas(form, masking, sizes, fixed, gpu):
    assert check(*attention(form, masking, **sizes), gpu, ("lengths", *fixed))["attention", "cublas"] == 1


@pytest.mark.parametrize(
    ("form", "masking", "sizes", "fixed"),
    [
        ("self", "length", {"batch": 3}, ()),
        ("cross", "length", {"batch": 1}, ("both",)),
        ("apart", "bias", {"heads": 1}, ("bias", "queries")),
    ],
)
def test_attention_on_cudnn(form, masking, sizes, fixed, gpu):
    assert check(*attention(form, masking, **sizes), gpu, ("length", *fixed), BFLOAT16)["attention", "cudnn"] == 1


@pytest.mark.parametrize("half", [None, BFLOAT16], ids=str)
def test_one_array_as_queries_keys_and_values(half, gpu):
    x = var("x")
    symbol = F.batch_dot(F.softmax(F.batch_dot(x, x, transpose_b=True) / 8), x)
    assert check(symbol, {"x": (3, 9, 8)}, gpu, half=half)["attention", "cudnn" if half else "cublas"] == 1


def test_cudnns_dropout_follows_the_key(gpu):
    symbol, values = attention("self", "length", dropout=0.3)
    values, mode = completed(symbol, values), Mode(BFLOAT16, deterministic=True)
    (first, kernels), (again, _), (other, _) = (run(symbol, values, gpu, ["length"], mode, seed=n) for n in (1, 1, 2))
    assert kernels["attention", "cudnn"] == 1
    assert all(map(np.array_equal, first, again))
    assert not np.array_equal(first[0], other[0])


def test_cudnn_gives_way_if_its_backward_draws_another_mask(gpu, simulation, new_process, monkeypatch):
    monkeypatch.setenv("SIMULATED_CUDNN", "another-mask")
    with pytest.warns(UserWarning, match="the cudnn kernel is not used, since its gradient of query differs"):
        kernels = check(*attention("self", "length", dropout=0.3), gpu, ["length"], BFLOAT16)
    assert kernels["attention", "cublas"] == 1


@pytest.mark.parametrize("form", ["self", "cross"])
def test_interleaved_products_whose_scores_are_also_an_output(form, gpu):
    symbol, values = attention(form, None)
    scores = next(each for each in symbol.get_internals() if "_qk" in each.name)
    for grad_req in ("write", "add"):
        kernels = check(F.Group([symbol, scores]), values, gpu, grad_req=grad_req)
        assert sum(count for (name, kernel), count in kernels.items() if kernel == "cublas") == 2


@pytest.mark.parametrize(("half", "grad_req"), [(None, "write"), (BFLOAT16, "write"), (BFLOAT16, "add")])
def test_an_encoder_has_no_portable_kernel_and_no_cast_of_a_weight(half, grad_req, gpu):
    dropout = 0 if half else 0.2
    kernels = check(encoder(encoder(var("x"), dropout), dropout), {"x": (3, 9, 32)}, gpu, half=half, grad_req=grad_req)
    assert kernels == {
        ("attention", "cudnn" if half else "cublas"): 2,
        ("LayerNorm with its residual", "cuda"): 4,
        ("FullyConnected", "cublaslt"): 6,
        ("FullyConnected with its activation", "cublaslt"): 2,
    }


def test_a_layer_norm_takes_the_gradients_of_two_readers(gpu):
    normed = F.LayerNorm(var("x"))
    check(F.LayerNorm(F.tanh(normed) + normed), {"x": (5, 32)}, gpu)


@pytest.mark.parametrize("shape", [(4200, 128), (3, 2, 1030)])
def test_layer_norm_far_from_zero(shape):
    data = Draw(lambda rng: (100 + rng.normal(size=shape)).astype("float32"))
    check_case(Case("LayerNorm", data, shape[-1:], shape[-1:]), tolerance=1e-4)


@pytest.mark.parametrize("fault", ["", "loses-nan", "refuse"])
def test_a_nan_survives_a_layers_relu(fault, gpu, simulation, new_process, monkeypatch):
    monkeypatch.setenv("SIMULATED_CUBLASLT", fault)
    symbol = F.relu(F.FullyConnected(var("x"), num_hidden=24))
    values = completed(symbol, {"x": (6, 16)})
    values["x"][2, 3] = np.nan
    with pytest.warns(UserWarning, match="cublaslt kernel is not used") if fault == "refuse" else np.errstate():
        (output, *_), kernels = run(symbol, values, gpu)
    assert [kernel for _, kernel in kernels] == ["cublas" if fault == "refuse" else "cublaslt"]
    assert_close(output, run(symbol, values, HOST)[0][0])


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("tokens", [(5, 61), (3, 9)])
def test_an_embedding_that_is_tied_to_a_layer(tokens, deterministic, gpu):
    rows = F.Embedding(var("words"), table := var("table"), 40, 24)
    symbol = F.FullyConnected(rows, table, no_bias=True, num_hidden=40, flatten=False)
    values = completed(symbol, {"words": np.random.default_rng(0).integers(-2, 45, tokens) // 3 * 3})
    found, kernels = run(symbol, values, gpu, ["words"], Mode(deterministic=deterministic))
    assert kernels["Embedding", "cuda"] == 1
    assert_close(found, run(symbol, values, HOST, ["words"])[0])


def test_joining_more_arrays_than_a_launch_has_room_for():
    check_case(Case("Concat", *[(3, 4 + 4 * (at % 3), 2) for at in range(35)], num_args=35))


RECURRENT = [
    {"mode": "rnn_relu", "bidirectional": True},
    {"mode": "rnn_tanh", "use_sequence_length": True, "state_outputs": True},
    {"mode": "gru", "bidirectional": True, "use_sequence_length": True, "state_outputs": True, "p": 0.3},
    {"mode": "lstm", "num_layers": 4, "p": 0.3, "lstm_state_clip_min": -0.3, "lstm_state_clip_max": 0.4},
    {"mode": "lstm", "bidirectional": True, "use_sequence_length": True, "state_outputs": True, "projection_size": 5},
]


@pytest.mark.parametrize("attributes", RECURRENT, ids=lambda each: "-".join(map(str, each.values())))
def test_recurrent(attributes, gpu):
    attributes, rng = {"state_size": 16, "num_layers": 2} | attributes, np.random.default_rng(0)
    op = find_operator("RNN").parse(attributes)
    values = dict(zip(op.input_names(), op.expected_shapes([(4, 19, 6)])))
    values["parameters"] = rng.normal(0, 0.2, values["parameters"])
    if op.use_sequence_length:
        values["sequence_length"], values["data"] = rng.integers(0, 5, 19), rng.normal(size=values["data"])
        values["data"][np.arange(4)[:, None] >= values["sequence_length"]] = np.nan
    symbol = F.RNN(**{name: var(name) for name in values}, **attributes)
    for fixed in ((), ("data", "state"), ("parameters",)):
        assert check(symbol, values, gpu, ("sequence_length", *fixed)) == {("RNN", "cublas"): 1}


@pytest.mark.parametrize("attributes", RECURRENT, ids=lambda each: "-".join(map(str, each.values())))
def test_recurrent_passes_its_trial_in_half_precision(attributes, gpu):
    op = find_operator("RNN").parse({"state_size": 64, "num_layers": 2} | attributes)
    shapes = op.expected_shapes([(9, 4, 32)])
    inputs, outputs = (tuple(Spec(shape, BFLOAT16) for shape in each) for each in (shapes, op.output_shapes(shapes)))
    site = Site(op, gpu, inputs, outputs, (Layout.PLAIN,) * len(inputs), True, tuple(op.differentiable_inputs()))
    assert tuned_backend(gpu).dispatch(site, "RNN").name == "cublas"


@pytest.mark.parametrize("other", [(1, 8, 1, 1), (3, 1, 5, 1), (12,), (8, 5, 1), (1,), (3, 8, 1, 12)])
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_a_chain_that_broadcasts_is_one_kernel(other, is_channels_last, gpu):
    x = F.Pooling(var("x"), kernel=(1, 1), pool_type="avg") if is_channels_last else var("x")
    symbol = F.tanh(F.broadcast_add(F.broadcast_mul(x, var("scale")), var("shift")))
    kernels = check(symbol, {"x": (3, 8, 5, 12), "scale": other, "shift": (3, 8, 1, 1)}, gpu, grad_req="add")
    assert kernels["elementwise chain", "cuda"] == kernels.total() - is_channels_last == 1
