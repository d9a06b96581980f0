"""The operators over regions and the deformable convolutions, on input that their cases leave out."""

import itertools
import math

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.cpu import compiling
from oarlock_engine.operators.detection import roi_pooling
from oarlock_engine.operators.nn import taps
from oarlock_mx.ndarray.ndarray import invoke
from tests.operators.cases import deformable, regions
from tests.operators.running import arguments_of, run_case
from tests.support.compare import assert_close

SQUARES = {"output_dim": 2, "pooled_size": 2, "group_size": 2}
POOLINGS = {
    "max": ("ROIPooling", {"pooled_size": (2, 2)}),
    "align": ("_contrib_ROIAlign", {"pooled_size": (2, 2)}),
    "aligned": ("_contrib_ROIAlign", {"pooled_size": (2, 2), "sample_ratio": 2, "aligned": True}),
    "position-sensitive": ("_contrib_PSROIPooling", SQUARES),
    "deformable": ("_contrib_DeformablePSROIPooling", SQUARES | {"sample_per_part": 2, "trans_std": 0.1}),
}
GOOD = [1, 1, 2, 9, 7]
BAD = [[2, 1, 1, 5, 5], [3e38, 1, 1, 5, 5], [np.nan, 1, 1, 5, 5], [0, 1, np.nan, 5, 5], [0, -np.inf, 1, np.inf, 5]]
every_pooling = pytest.mark.parametrize("kind", POOLINGS)
both_kernels = pytest.mark.parametrize("dtype", ["float32", "float64"])


def pool(kind, rois, dtype, data=None, shift=0.3):
    """The output, and the gradients of the data and of any shifts."""
    op, attributes = POOLINGS[kind]
    data = np.random.default_rng(0).normal(size=(2, 8, 5, 6)) if data is None else data
    arrays = [data, np.reshape(rois, (-1, 5)), np.full((len(rois), 2, 2, 2), shift)][: 2 + (kind == "deformable")]
    arrays = [array.astype(dtype) for array in arrays]
    result = run_case(mx, op, arrays, attributes | {"spatial_scale": 0.5}, True, [True, False, True])
    return result["outputs"][0], *result["grads"].values()


def assert_only_the_first_counts(kind, others, dtype):
    (output, data_grad, *shift_grads), alone = pool(kind, [GOOD, *others], dtype), pool(kind, [GOOD], dtype)
    assert output[0].any() and data_grad.any()
    assert_close([output[:1], data_grad], list(alone[:2]))
    assert not any(array[1:].any() for array in (output, *shift_grads))


@every_pooling
@both_kernels
def test_padding_and_rois_outside_the_image_give_zeros(kind, dtype, ctx):
    outside = [[0, 50, 50, 70, 70], [1, -90, 2, -40, 6], [0, 1e30, 1e30, 3e38, 3e38], [0, -3e38, -3e38, -1e30, -1e30]]
    assert_only_the_first_counts(kind, [[-1, 1, 1, 5, 5], [-7, np.nan, 0, 0, 0], *outside], dtype)


@every_pooling
@both_kernels
def test_a_bad_roi_is_named_on_the_cpu_or_gives_zeros(kind, dtype, ctx):
    if kind == "max" or ctx.device_type == "gpu":
        assert_only_the_first_counts(kind, BAD, dtype)
        return
    for roi in BAD:
        with pytest.raises(mx.MXNetError, match=r"roi 1 is \[.*\], but must be an image's index, from 0 to 1"):
            pool(kind, [GOOD, roi], dtype)


@every_pooling
@both_kernels
def test_enormous_and_degenerate_rois_stay_within_the_datas_range(kind, dtype, ctx):
    rois = [[0, -3e38, -3e38, 3e38, 3e38], [1, -1e6, 0, 1e6, 4], [0, 4, 4, 4, 4], [1, 9, 7, 2, 1]]
    output, *grads = pool(kind, rois, dtype, np.ones((2, 8, 5, 6)))
    assert output.min() >= 0 and output.max() <= 1 + 1e-6
    assert all(np.isfinite(grad).all() for grad in grads)


@every_pooling
def test_no_rois_give_no_rows_and_no_gradient(kind, ctx):
    """With arrays, since to a symbol a length of 0 means one that is not known."""
    op, attributes = POOLINGS[kind]
    inputs = [mx.nd.array(np.ones(shape)) for shape in [(2, 8, 5, 6), (0, 5), (0, 2, 2, 2)]]
    for array in inputs:
        array.attach_grad()
    with mx.autograd.record():
        output = invoke(op, inputs[: 2 + (kind == "deformable")], attributes | {"spatial_scale": 0.5})
    output.backward()
    assert output.shape == (0, *pool(kind, [GOOD], "float32")[0].shape[1:])
    assert not inputs[0].grad.asnumpy().any()


@every_pooling
@both_kernels
def test_an_infinity_outside_a_roi_does_not_reach_it(kind, dtype, ctx):
    data = np.ones((2, 8, 5, 6))
    data[0, :, 0, 0] = data[0, :, 4] = data[0, :, :, 5] = np.inf
    assert_close(pool(kind, [[0, 4, 4, 5, 5], [1, 0, 0, 11, 9]], dtype, data, 0)[0][0].max().item(), 1.0)


@both_kernels
@pytest.mark.parametrize("shift", [np.nan, np.inf, -1e30])
def test_a_bin_shifted_to_nowhere_gives_zeros(shift, dtype, ctx):
    assert not any(array.any() for array in pool("deformable", [GOOD], dtype, shift=shift))


@both_kernels
@pytest.mark.parametrize("modulated", [False, True])
def test_a_tap_moved_to_nowhere_reads_zero(modulated, dtype, ctx):
    op, arrays, *rest = arguments_of(deformable.geometries(modulated)[0], dtype)
    results = []
    for offsets in ([99] * 4, [np.nan, np.inf, -np.inf, -3e38]):
        arrays[1][0, 3, 2, :4] = offsets
        results.append(run_case(mx, op, arrays, *rest))
    assert_close(*results)


def modulated_by_loops(data, offset, mask, weight, head, pad):
    """The output and each gradient, with one group of each kind and neither stride nor dilation."""
    output, grads = np.zeros_like(head), [np.zeros_like(array) for array in (data, offset, mask, weight)]
    for n, row, column, i, j in np.ndindex(len(data), *head.shape[2:], *weight.shape[2:]):
        tap, heads = i * weight.shape[3] + j, head[n, :, row, column]
        y, x = np.add((row + i - pad, column + j - pad), offset[n, 2 * tap : 2 * tap + 2, row, column])
        if min(y, x) <= -1:
            continue
        factor, back = mask[n, tap, row, column], heads @ weight[:, :, i, j]
        for v, u in itertools.product(*((math.floor(at), math.floor(at) + 1) for at in (y, x))):
            if 0 <= v < data.shape[2] and 0 <= u < data.shape[3]:
                pixel, near_y, near_x = data[n, :, v, u], 1 - abs(y - v), 1 - abs(x - u)
                output[n, :, row, column] += weight[:, :, i, j] @ pixel * near_y * near_x * factor
                grads[0][n, :, v, u] += back * near_y * near_x * factor
                grads[1][n, 2 * tap, row, column] += back @ pixel * (1 if v > y else -1) * near_x * factor
                grads[1][n, 2 * tap + 1, row, column] += back @ pixel * near_y * (1 if u > x else -1) * factor
                grads[2][n, tap, row, column] += back @ pixel * near_y * near_x
                grads[3][:, :, i, j] += np.outer(heads, pixel) * near_y * near_x * factor
    return [output, *grads]


@both_kernels
@pytest.mark.parametrize("on_pixels", [False, True])
def test_modulated_convolution_matches_plain_loops(on_pixels, dtype, ctx):
    """Training starts with every tap on a pixel, where finite differences cannot check the offsets' gradient."""
    case = deformable.deformable((2, 3, 4, 5), 2, (3, 2), True, pad=(1, 1), no_bias=True)
    op, arrays, *rest = arguments_of(case, dtype)
    arrays[1] = arrays[1].round() if on_pixels else arrays[1]
    result = run_case(mx, op, arrays, *rest)
    assert_close([*result["outputs"], *result["grads"].values()], modulated_by_loops(*arrays, *result["heads"], 1))


@both_kernels
@pytest.mark.parametrize("case", regions.CASES + deformable.CASES, ids=repr)
def test_parts_and_threads_change_nothing(case, dtype, monkeypatch):
    whole = run_case(mx, *arguments_of(case, dtype))
    monkeypatch.setattr(taps, "_MOST_ELEMENTS", 500)
    monkeypatch.setitem(roi_pooling._GATHERED, "cpu", 50)
    monkeypatch.setattr(compiling, "thread_count", lambda: 3)
    monkeypatch.setattr(compiling, "LEAST_SHARE", 1)
    assert_close(run_case(mx, *arguments_of(case, dtype)), whole)


@pytest.mark.parametrize("case", [regions.CASES[-1], deformable.geometries(True)[0]], ids=repr)
def test_each_gradient_can_be_asked_for_alone(case, ctx):
    *arguments, wanted = arguments_of(case, "float32")
    for name, expected in run_case(mx, *arguments, wanted)["grads"].items():
        alone = run_case(mx, *arguments, [name == f"in{index}" for index in range(len(wanted))])
        assert_close(alone["grads"], {name: expected})


MAPS, FILTERS = (1, 8, 5, 5), {"kernel": (3, 3), "num_filter": 2, "no_bias": True}
SCALED = SQUARES | {"spatial_scale": 1}


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("ROIAlign", [MAPS, (3, 4)], {"pooled_size": (2, 2), "spatial_scale": 1}, r"rois must have shape \(R, 5\)"),
        ("ROIAlign", [MAPS, (3, 5)], {"pooled_size": (2, 0), "spatial_scale": 1}, "a positive height and width"),
        ("ROIAlign", [MAPS, (3, 5)], {"pooled_size": (2, 2), "spatial_scale": 16}, "it is 1 / the stride"),
        ("PSROIPooling", [MAPS, (3, 5)], SCALED | {"output_dim": 3}, "needs 12 channels, but data has 8"),
        ("PSROIPooling", [MAPS, (3, 5)], SCALED | {"pooled_size": 0}, "pooled_size must be at least 1"),
        ("DeformablePSROIPooling", [MAPS, (3, 5), (2, 2, 2, 2)], SCALED, r"trans must have shape \(3, 2 \* classes"),
        ("DeformablePSROIPooling", [MAPS, (3, 5), (3, 6, 2, 2)], SCALED, "divides output_dim=2"),
        ("DeformableConvolution", [MAPS, (1, 18, 5, 5), (2, 8, 3, 3)], FILTERS, r"must have \(1, 18, 3, 3\)"),
        ("DeformableConvolution", [MAPS] * 3, FILTERS | {"num_deformable_group": 3}, "group=3 does not divide"),
        ("DeformableConvolution", [MAPS] * 3, FILTERS | {"kernel": (3,)}, "must be a height and a width"),
    ],
)
def test_refusals_name_their_cause(op, shapes, attributes, message):
    with pytest.raises(mx.MXNetError, match=message):
        getattr(mx.nd.contrib, op)(*map(mx.nd.zeros, shapes), **attributes)
