"""The tuned kernels against the portable ones, which float64 always takes, on drawn geometry."""

import os
import platform
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.backends import copying
from oarlock_engine.backends.cpu import bfloat16, compiling, filtering, scattering, tiles, turning, winograd
from oarlock_engine.backends.cpu.matrices import MatrixProduct
from oarlock_engine.backends.cpu.widening import WidenedKernel
from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_engine.ir.registry import OPERATORS, find_operator
from tests.operators.case import Case, Draw, positive
from tests.operators.cases.layers import convolution
from tests.operators.running import arguments_of, run_case
from tests.support.compare import assert_close

pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


@pytest.fixture(autouse=True, scope="module", params=[1, 3], ids="{}-threads".format)
def threads(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "thread_count", lambda: request.param)
        patch.setattr(compiling, "LEAST_SHARE", 1)
        patch.setattr(compiling, "LEAST_COMPILED", 1)
        yield


def check(case, grad_req="write", tolerance=1e-5):
    try:
        expected = run_case(mx, *arguments_of(case, "float64"), grad_req=grad_req)
    except mx.MXNetError as error:
        assume("does not fit" not in str(error) and "leaves nothing" not in str(error))
        raise
    assert_close(run_case(mx, *arguments_of(case, "float32"), grad_req=grad_req), expected, tolerance, dtypes=False)


@settings(max_examples=150)
@given(
    op=st.sampled_from(["Convolution", "Deconvolution"]),
    batch=st.integers(1, 5),
    groups=st.sampled_from([1, 1, 2, 18]),
    widths=st.tuples(st.sampled_from([1, 3, 16, 33]), st.sampled_from([1, 5, 16, 20])),
    size=pairs(1, 12),
    geometry=st.fixed_dictionaries(
        {"kernel": pairs(1, 4), "stride": pairs(1, 3), "dilate": pairs(1, 2), "pad": pairs(0, 3)}
    ),
    grad_req=st.sampled_from(["write", "add"]),
    block=st.sampled_from([1, 30, 1000]),
    scatters=st.booleans(),
)
def test_convolution(op, batch, groups, widths, size, geometry, grad_req, block, scatters):
    case = convolution((batch, groups * widths[0], *size), groups * widths[1], op=op, num_group=groups, **geometry)
    with (
        mock.patch.multiple(filtering, STAGED_FLOATS=block, LEAST_PIXELS=block),
        mock.patch.multiple(scattering, pays=lambda *_: scatters, RESPONSES_AT_A_TIME=block, MOST_COLUMNS=block),
    ):
        check(case, grad_req)


@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("image", "kernel", "filters"),
    [((3, 1, 9, 300), (4, 300), 20), ((2, 5, 70), (68,), 600), ((4, 2, 5, 6, 7), (5, 2, 7), 9)],
)
def test_a_kernel_as_long_as_its_image_is_scattered(op, image, kernel, filters):
    responses = (image[0], filters, *(length - taps + 1 for length, taps in zip(image[2:], kernel)))
    data, result = (image, responses) if op == "Convolution" else (responses, image)
    geometry = find_operator(op).parse({"kernel": kernel, "num_filter": result[1]}).filtering(data)
    assert scattering.pays(geometry, responses, image)
    check(convolution(data, result[1], kernel, op=op))


@settings(max_examples=40)
@given(
    op=st.sampled_from(["Convolution", "Deconvolution"]),
    batch=st.sampled_from([1, 2, 13]),
    widths=st.tuples(*[st.sampled_from([3, 16, 35, 64])] * 2),
    size=pairs(1, 18),
    pad=pairs(0, 3),
    grad_req=st.sampled_from(["write", "add"]),
)
def test_winograd(op, batch, widths, size, pad, grad_req):
    with mock.patch.object(winograd, "pays", return_value=True):
        check(convolution((batch, widths[0], *size), widths[1], (3, 3), op=op, pad=pad), grad_req)


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(("rows", "channels", "filters"), [(1, 1, 1), (7, 600, 150), (530, 33, 47), (100, 20, 1100)])
def test_matrix_products(rows, channels, filters, grad_req):
    check(Case("FullyConnected", (rows, channels), (filters, channels), (filters,), num_hidden=filters), grad_req)
    check(convolution((1, channels, rows, 2), filters, (1, 1)), grad_req)


@pytest.mark.parametrize(("data", "filters"), [((7, 16, 40, 40), 16), ((2, 256, 6, 6), 130), ((40, 64, 3, 3), 64)])
@pytest.mark.parametrize("kernel", [(3, 3), (3, 2)])
def test_convolution_larger_than_its_blocks(data, filters, kernel):
    check(convolution(data, filters, kernel, pad=(1, 1)))


@settings(max_examples=90)
@given(
    leading=st.tuples(st.integers(1, 3), st.sampled_from([1, 7, 16, 35])),
    axes=st.lists(
        st.tuples(st.integers(1, 9), st.integers(2, 4), st.integers(1, 2), st.integers(0, 1)), min_size=1, max_size=3
    ),
    attributes=st.fixed_dictionaries({
        "pool_type": st.sampled_from(["max", "avg"]), "pooling_convention": st.sampled_from(["valid", "full"]),
        "count_include_pad": st.booleans(),
    }),
)  # fmt: skip
def test_pooling(leading, axes, attributes):
    lengths, kernel, stride, pad = zip(*axes)
    if (attributes["pool_type"], attributes["pooling_convention"]) == ("max", "full"):
        # A window with nothing but padding gives its own dtype's lowest value.
        assume(all(-((size - n - 2 * margin) // step) * step - margin < n for n, size, step, margin in axes))
    check(Case("Pooling", leading + lengths, kernel=kernel, stride=stride, pad=pad, **attributes))


def test_batch_norm_of_data_far_from_zero():
    data = Draw(lambda rng: (1000 + rng.normal(size=(16, 3, 20, 20))).astype("float32"))
    check(Case("BatchNorm", data, (3,), (3,), (3,), positive((3,)), fix_gamma=False), tolerance=2e-4)


def test_a_nan_survives_relu_and_max_pooling():
    net = mx.sym.Pooling(mx.sym.Activation(mx.sym.Variable("data"), act_type="relu"), kernel=(2, 2))
    (output,) = net.eval(data=mx.nd.array([[[[1, np.nan], [3, 2]]]]))
    assert np.isnan(output.asscalar())


def whole_numbers(shape, low, high):
    return Draw(lambda rng: rng.integers(low, high, shape, endpoint=True).astype("float64"))


requests = st.sampled_from(["write", "add"])
widths = st.sampled_from([1, 5, 16, 37, 2100])


@given(st.sampled_from(["softmax", "softmin", "log_softmax"]), widths, st.sampled_from([None, 0.3]), requests)
def test_softmax(op, width, temperature, grad_req):
    check(Case(op, (2, 3, width), temperature=temperature), grad_req)
    check(Case("softmax", (6, width), whole_numbers(6, -1, width + 1), use_length=True), grad_req)


@given(st.sampled_from([1, 7, 300]), widths.filter(lambda width: width > 1), requests)
def test_layer_norm(rows, width, grad_req):
    check(Case("LayerNorm", (rows, width), (width,), (width,)), grad_req)


@given(st.sampled_from([1, 3, 500]), widths, requests)
def test_embedding(words, width, grad_req):
    data = whole_numbers((4, 50), -1, words)
    check(Case("Embedding", data, (words, width), input_dim=words, output_dim=width), grad_req)


@settings(max_examples=60)
@given(
    mode=st.sampled_from(["rnn_relu", "rnn_tanh", "lstm", "gru"]),
    shape=st.tuples(st.integers(1, 5), st.sampled_from([1, 3, 26]), st.sampled_from([2, 19])),
    size=st.sampled_from([1, 16, 21]),
    layers=st.integers(1, 4),
    flags=st.dictionaries(st.sampled_from(["bidirectional", "state_outputs", "use_sequence_length"]), st.booleans()),
    dropout=st.sampled_from([0, 0.3]),
    grad_req=requests,
)  # fmt: skip
def test_recurrent(mode, shape, size, layers, flags, dropout, grad_req):
    attributes = {"mode": mode, "state_size": size, "num_layers": layers, "p": dropout, **flags}
    _, (count,), *states = find_operator("RNN").parse(attributes).expected_shapes([shape])
    if flags.get("use_sequence_length"):
        states[-1] = whole_numbers(shape[1], 0, shape[0])
    parameters = Draw(lambda rng: rng.normal(0, 0.2, count))
    check(Case("RNN", shape, parameters, *states, **attributes), grad_req)


def evaluated(name, values):
    is_kind = name not in OPERATORS
    op, attributes = (
        ("Activation" if name == "softrelu" else "LeakyReLU", {"act_type": name}) if is_kind else (name, {})
    )
    executor = getattr(mx.sym, op)(mx.sym.Variable("x"), **attributes).bind(
        mx.cpu(), [mx.nd.array(values, dtype=values.dtype)]
    )
    return executor.forward()[0].asnumpy()


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "softrelu", "gelu"])
def test_elementary_functions_over_all_of_float32(name):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 4000), np.linspace(0, 110, 20000), [np.inf, np.nan]])
    values = np.concatenate([sizes, -sizes]).astype("float32")
    with np.errstate(over="ignore"):
        expected = evaluated(name, values.astype("float64")).astype("float32")
    # Far in its tail, GELU magnifies the rounding of its input's square.
    np.testing.assert_allclose(evaluated(name, values), expected, rtol=1e-6, atol=1e-8 if name == "gelu" else 1e-38)


@pytest.mark.parametrize(("rows", "channels", "filters"), [(1, 1, 1), (7, 1201, 150), (531, 34, 47)])
@pytest.mark.parametrize("turned", [(False, True), (False, False), (True, False)])
def test_products_of_pairs_round_their_factors_and_nothing_else(rows, channels, filters, turned):
    rng = np.random.default_rng(0)
    sides = [rng.normal(size=shape).astype("f") for shape in ((rows, channels), (channels, filters))]
    with mock.patch.object(tiles, "PAIRS_PAY", True):
        product = MatrixProduct(rows, channels, filters, *turned, rounds=True)
    stored = [side.T.copy() if turn else side for side, turn in zip(sides, turned)]
    result, bias = np.ones((rows, filters), "f"), rng.normal(size=filters).astype("f")
    product.bind(*stored, bias, result, [np.empty(*spec) for spec in product.scratch], True)()
    left, right = (side.astype(BFLOAT16).astype("float64") for side in sides)
    np.testing.assert_allclose(result, left @ right + bias + 1, atol=2e-4)


def test_rounding_to_bfloat16():
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, "uint32")
    values = np.concatenate([bits, bits & 0xFFFF8000]).view("float32")
    bfloat16.narrow(values, rounded := np.empty(len(values), "uint16"))
    bfloat16.widen(rounded, widened := np.empty_like(values))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(widened, values.astype(BFLOAT16).astype("float32"))


@pytest.mark.parametrize("dtype", [BFLOAT16, "float16"], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        convolution((2, 5, 6, 7), 4, (3, 3)),
        Case("Convolution", (2, 6, 7, 5), (4, 3, 3, 5), (4,), kernel=(3, 3), num_filter=4, layout="NHWC"),
        Case("FullyConnected", (7, 20), (9, 20), (9,), num_hidden=9),
        Case("Pooling", (2, 5, 6, 7), kernel=(2, 2), pool_type="avg"),
        Case("LayerNorm", (7, 20), (20,), (20,)),
        Case("broadcast_mul", (7, 20), (7, 1)),
    ],
    ids=repr,
)
def test_half_precision_runs_on_the_float32_kernels(case, dtype):
    op, arrays, *rest = arguments_of(case, dtype)
    with mock.patch.object(
        WidenedKernel, "bind_backward", autospec=True, side_effect=WidenedKernel.bind_backward
    ) as bind:
        found = run_case(mx, op, arrays, *rest, grad_req="add")
    assert bind.called
    expected = run_case(mx, op, [array.astype("float64") for array in arrays], *rest, grad_req="add")
    assert_close(found, expected, 2e-2, dtypes=False)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The instruction is x86's.")
@pytest.mark.parametrize("threads", [1], indirect=True)
def test_the_instruction_for_pairs_compiles(tmp_path):
    """For a CPU that has it, whichever this one is."""
    code = """if True:
        import numba, numpy as np
        from oarlock_engine.backends.cpu import matrices
        product = matrices.MatrixProduct(64, 64, 64, False, True, rounds=True)
        left, right, result = (np.zeros((64, 64), "f") for _ in range(3))
        matrices.in_turn = lambda *works: works[-1]
        work = product.bind(left, right, matrices.NO_BIAS, result, [np.empty(*s) for s in product.scratch], False)
        work.func.compile(signature := tuple(map(numba.typeof, work.args)))
        assert "vdpbf16ps" in work.func.inspect_asm(signature)
    """
    cpu = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16,+sse4a"}
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | cpu | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True, timeout=120
    )


@settings(max_examples=150)
@given(st.data(), st.lists(st.sampled_from([1, 3, 16, 17, 40]), min_size=1, max_size=3))
def test_a_copy_between_any_two_orders_of_axes(data, shape):
    def some_view():
        order = data.draw(st.permutations(range(len(shape))))
        steps = [data.draw(st.sampled_from([1, 1, 1, 1, 2, -1])) for _ in shape]
        whole = np.random.default_rng(0).random([shape[axis] * abs(steps[axis]) + 1 for axis in order], "f")
        return whole, lambda array: array.transpose(np.argsort(order))[tuple(slice(None, None, by) for by in steps)][
            tuple(map(slice, shape))
        ]

    (target, in_target), (source, in_source) = some_view(), some_view()
    expected = target.copy()
    in_target(expected)[...] = in_source(source)
    with mock.patch.object(copying, "LEAST_TURNED", 1):
        copying.copy_into(np, in_target(target), in_source(source))
    np.testing.assert_array_equal(target, expected)


def test_a_change_of_layout_is_turned():
    images = np.random.default_rng(0).random((2, 19, 7, 9), "f")
    target = np.empty((2, 7, 9, 19), "f").transpose(0, 3, 1, 2)
    turning.turned_copy(target, images)()
    np.testing.assert_array_equal(target, images)


@given(
    shape=st.sampled_from([(1100,), (30, 41), (9, 20, 8)]),
    axis=st.sampled_from([0, -1, None]),
    k=st.integers(1, 2),
    is_ascend=st.booleans(),
    values=st.sampled_from([(0,), (0, 1, 2), (np.nan, 1), (np.nan, -np.inf, *range(60)), range(250)]),
)
def test_the_top_few_are_the_first_of_all_in_order(shape, axis, k, is_ascend, values):
    data = mx.nd.array(np.random.default_rng(0).choice(values, shape))
    for each in (data, data.astype("uint8")):
        in_order = mx.nd.argsort(each, axis=axis, is_ascend=is_ascend).asnumpy()
        found = mx.nd.topk(each, axis=axis, k=k, is_ascend=is_ascend).asnumpy()
        np.testing.assert_array_equal(found, in_order.take(range(k), axis or 0))
