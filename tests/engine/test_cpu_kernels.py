"""The tuned kernels against the portable ones, which float64 always takes, on drawn geometry."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.backends.cpu import compiling, filtering, winograd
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
)
def test_convolution(op, batch, groups, widths, size, geometry, grad_req, block):
    case = convolution((batch, groups * widths[0], *size), groups * widths[1], op=op, num_group=groups, **geometry)
    with mock.patch.multiple(filtering, STAGED_FLOATS=block, LEAST_PIXELS=block):
        check(case, grad_req)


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


@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 7, 16, 35]), st.integers(1, 9), st.integers(1, 9)),
    attributes=st.fixed_dictionaries({
        "kernel": pairs(2, 4), "stride": pairs(1, 2), "pad": pairs(0, 1), "pool_type": st.sampled_from(["max", "avg"]),
        "pooling_convention": st.sampled_from(["valid", "full"]), "count_include_pad": st.booleans(),
    }),
)  # fmt: skip
def test_pooling(shape, attributes):
    check(Case("Pooling", shape, **attributes))


def test_batch_norm_of_data_far_from_zero():
    data = Draw(lambda rng: (1000 + rng.normal(size=(16, 3, 20, 20))).astype("float32"))
    check(Case("BatchNorm", data, (3,), (3,), (3,), positive((3,)), fix_gamma=False), tolerance=2e-4)


def test_a_nan_survives_relu_and_max_pooling():
    net = mx.sym.Pooling(mx.sym.Activation(mx.sym.Variable("data"), act_type="relu"), kernel=(2, 2))
    (output,) = net.eval(data=mx.nd.array([[[[1, np.nan], [3, 2]]]]))
    assert np.isnan(output.asscalar())
