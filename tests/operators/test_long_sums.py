"""Long sums in float32 agree with float64, in outputs and gradients, at once and in a graph's tuned kernels."""

import numpy as np
import pytest
from hypothesis import given as for_any
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.operators.math.sums import scattered, total
from tests.operators.case import Case, Draw, given
from tests.operators.running import run_case, run_eagerly

LONG = 200_003
TOLERANCE = 2e-5


def steady(*shape):
    """Nearly all 0.1, since the roundings of equal terms add up where those of random ones cancel."""
    return Draw(lambda rng: np.where(rng.random(shape) < 0.01, 1.1, 0.1))


def zeros(*shape):
    return given(np.zeros(shape))


COLUMNS, IMAGE, ROW, ONE = steady(LONG, 3), steady(1, 3, 450, 450), steady(1, 3), steady(3)
POOL = {"global_pool": True, "kernel": (1, 1)}

CASES = [
    *(Case(name, COLUMNS, axis=0) for name in ("sum", "mean", "nansum", "norm", "cumsum", "softmax", "softmin")),
    Case("log_softmax", COLUMNS, axis=0),
    Case("norm", COLUMNS, axis=0, ord=1),
    Case("sum", steady(450, 2, 450, 2), axis=(0, 2)),
    Case("sum", COLUMNS),
    Case("moments", COLUMNS, axes=0),
    *(Case(f"broadcast_{name}", COLUMNS, ROW) for name in ("add", "sub", "mul", "div", "power", "hypot", "maximum")),
    Case("broadcast_to", ROW, shape=(LONG, 3)),
    Case("broadcast_axis", ROW, axis=0, size=LONG),
    Case("tile", ROW, reps=(LONG, 1)),
    Case("repeat", ROW, repeats=LONG, axis=0),
    Case("Pad", steady(1, 1, 2, 3), mode="edge", pad_width=(0, 0, 0, 0, LONG, 1, 0, 0)),
    Case("UpSampling", steady(1, 2, 1, 2), scale=300, sample_type="nearest"),
    Case("add_n", *[ONE] * 4000),
    Case("khatri_rao", ROW, COLUMNS),
    Case("LayerNorm", COLUMNS, steady(LONG), steady(LONG), axis=0),
    Case("LayerNorm", Draw(lambda rng: np.tile([0.1, 0.7, 2], (LONG, 1))), ONE, ONE),
    Case("InstanceNorm", IMAGE, ONE, ONE),
    Case("GroupNorm", IMAGE, steady(1), steady(1)),
    Case("L2Normalization", steady(1, LONG, 3), mode="channel"),
    Case("BatchNorm", IMAGE, ONE, ONE, ONE, ONE, fix_gamma=False),
    Case("SoftmaxActivation", steady(1, LONG, 3), mode="channel"),
    Case("SoftmaxOutput", steady(1, LONG, 3), zeros(1, 3), multi_output=True),
    Case("softmax_cross_entropy", COLUMNS, zeros(LONG)),
    Case("LeakyReLU", Draw(lambda rng: np.full((LONG, 3), -0.1)), ONE, act_type="prelu"),
    *(Case("Pooling", IMAGE, pool_type=kind, **POOL) for kind in ("avg", "sum")),
    Case("Pooling", IMAGE, pool_type="lp", p_value=2, **POOL),
    Case("Pooling", steady(1, 3, LONG, 1), pool_type="avg", **POOL),
    Case("Correlation", steady(1, LONG, 1, 2), steady(1, LONG, 1, 2), max_displacement=0),
    Case("BilinearSampler", steady(1, 1, 2, 2), given(np.full((1, 2, 450, 450), 0.3))),
    Case("Embedding", zeros(LONG), steady(2, 3), input_dim=2, output_dim=3),
    Case("Embedding", zeros(LONG), steady(2 * LONG, 2), input_dim=2 * LONG, output_dim=2),
    Case("take", steady(3, 2), zeros(LONG), axis=1),
    Case("gather_nd", steady(2, 2, 3), zeros(2, LONG)),
]
PRODUCTS = [
    Case("FullyConnected", steady(10 * LONG, 2), steady(1, 2), steady(1), num_hidden=1),
    Case("FullyConnected", steady(1, LONG), steady(3, LONG), ONE, num_hidden=3),
    Case("Convolution", steady(2, 1, 900, 900), steady(2, 1, 3, 3), steady(2), kernel=(3, 3), num_filter=2),
    Case("Convolution", IMAGE, steady(1, 3, 1, 1), steady(1), kernel=(1, 1), num_filter=1),
    Case("Deconvolution", IMAGE, steady(3, 1, 2, 2), steady(1), kernel=(2, 2), num_filter=1, no_bias=False),
    Case("dot", steady(LONG), steady(LONG)),
    Case("dot", COLUMNS, steady(LONG, 1), transpose_a=True),
    Case("batch_dot", steady(2, 1, LONG), steady(2, LONG, 3)),
    Case("_linalg_gemm2", COLUMNS, steady(LONG, 1), transpose_a=True),
    Case("_contrib_AdaptiveAvgPooling2D", steady(1, 1, LONG, 3), output_size=1),
    Case("_linalg_syrk", steady(1, LONG)),
]


def check(case):
    arrays, wanted = case.arrays("float32"), [not draw.exact for draw in case.inputs]

    def results(run, dtype):
        inputs = [array.astype(dtype) for array in arrays]
        result = run(mx, case.op, inputs, case.attributes, True, wanted, heads=(0.1, 0.1))
        return dict(enumerate(result["outputs"])) | result["grads"] | result["aux"]

    expected = results(run_eagerly, "float64")
    term = 0.1 * min(np.abs(expected[0]).max(), 1)
    for run in (run_case, run_eagerly):
        for name, actual in results(run, "float32").items():
            # Normalising takes a steady gradient away, so that its terms cancel and only their size is a measure.
            cancels = name in ("in0", "in1") and any(part in case.op.lower() for part in ("norm", "softm"))
            scale = max(np.abs(expected[name]).max(), cancels * term * arrays[0].size / actual.size)
            assert np.abs(actual - expected[name]).max() <= TOLERANCE * scale, (run.__name__, name)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_long_sum_agrees_with_float64(case, ctx):
    check(case)


@pytest.mark.parametrize("case", PRODUCTS, ids=repr)
def test_a_long_product_on_the_host_agrees_with_float64(case):
    check(case)


@for_any(st.lists(st.sampled_from([1, 2, 17, 129]), min_size=1, max_size=3), st.booleans(), st.data())
def test_any_axes_of_any_layout_are_summed_once(shape, keepdims, data):
    order = data.draw(st.permutations(range(len(shape))))
    axes = tuple(data.draw(st.sets(st.sampled_from(order))))
    array = np.random.default_rng(0).integers(0, 4, shape).astype("float32").transpose(order)
    np.testing.assert_array_equal(total(array, axes, keepdims), array.sum(axes, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("length", [7, 1000])
def test_scattered_rows_reach_their_places(length):
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, length, 500), rng.integers(0, 9, (500, 3)).astype("float32")
    np.testing.assert_array_equal(scattered(np, length, rows, values), (np.arange(length)[:, None] == rows) @ values)


def test_the_gradient_of_a_repeated_index_keeps_its_accuracy(ctx):
    table = mx.nd.ones((2, 3))
    table.attach_grad()
    with mx.autograd.record():
        picked = table[np.zeros(LONG, int)] * 0.1
    picked.backward()
    assert table.grad[0].asnumpy() == pytest.approx(0.1 * LONG, rel=1e-6)


def test_a_half_precision_array_that_is_used_often_gets_every_gradient(ctx):
    weight = mx.nd.ones(1, dtype="float16")
    weight.attach_grad()
    with mx.autograd.record():
        uses = [weight * 2048, *(weight * 1 for _ in range(8)), weight * 2048]
    mx.autograd.backward(uses)
    assert weight.grad.asscalar() == 4104


@pytest.mark.parametrize(("dtype", "large", "steps"), [("float16", 2**11, 8), ("float32", 2**24, 1024)])
def test_a_loop_adds_up_the_gradients_of_all_its_steps(dtype, large, steps, ctx):
    weight = mx.sym.var("weight")
    rows, _ = mx.sym.contrib.foreach(lambda row, states: (row * weight, states), mx.sym.var("data"), [])
    arrays = {"data": mx.nd.array([[1]] * steps + [[large]], dtype=dtype), "weight": mx.nd.ones(1, dtype=dtype)}
    grad = mx.nd.zeros(1, dtype=dtype)
    executor = rows.bind(ctx, arrays, {"weight": grad})
    executor.backward(executor.forward(is_train=True)[0].ones_like())
    assert float(grad.asscalar()) - large > 0.8 * steps
