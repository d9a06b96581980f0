"""What MXNet on a CPU cannot vouch for, among the image, update and `contrib` operators."""

import colorsys
import itertools

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

nd = mx.nd
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 5, 7, 3)).astype("float32")


@pytest.mark.parametrize(("size", "interp"), list(itertools.product([(9, 8), (3, 2), (3, 8)], range(5))))
def test_resizing_gives_opencvs_pixels_on_every_device(size, interp, ctx):
    from oarlock_engine.support.imaging import opencv

    for images, slack in ((IMAGES, 0.01), (IMAGES.astype("uint8"), 1)):
        expected = [opencv().resize(image, size, interpolation=interp) for image in images]
        resized = nd.image.resize(nd.array(images, dtype=images.dtype), size, interp=interp)
        assert resized.dtype == images.dtype
        np.testing.assert_allclose(resized.asnumpy().astype(float), expected, atol=slack)


def test_hue_turns_as_in_hls_and_a_whole_turn_changes_no_byte(ctx):
    turned = nd.image.random_hue(nd.array(IMAGES), -0.3, -0.3).asnumpy()
    for before, after in zip(IMAGES.reshape(-1, 3) / 255, turned.reshape(-1, 3) / 255):
        hue, lightness, saturation = colorsys.rgb_to_hls(*before)
        np.testing.assert_allclose(after, colorsys.hls_to_rgb((hue - 0.3) % 1, lightness, saturation), atol=1e-5)
    pixels = IMAGES.astype("uint8")
    np.testing.assert_array_equal(nd.image.random_hue(nd.array(pixels, dtype="uint8"), 1, 1).asnumpy(), pixels)


def test_each_image_of_a_batch_gets_its_own_draws(ctx):
    mx.random.seed(0)
    batch = nd.array(np.repeat(IMAGES[:1], 40, axis=0))
    flipped = nd.image.random_flip_left_right(batch).asnumpy()
    assert {image.tobytes() for image in flipped} == {IMAGES[0].tobytes(), IMAGES[0, :, ::-1].tobytes()}
    factors = (nd.image.random_color_jitter(batch, 0.5, 0, 0, 0) / batch).asnumpy().reshape(40, -1)
    assert np.ptp(factors, axis=1).max() < 1e-5
    assert 0.5 <= factors.min() < 0.7 and 1.3 < factors.max() <= 1.5


def test_a_jitter_makes_each_change_once(ctx):
    """Brightness and saturation commute, so their factors can be read from the result in any order."""
    mx.random.seed(0)
    luma, images = np.array([0.299, 0.587, 0.114]), np.repeat(IMAGES[:1], 40, axis=0)
    result = nd.image.random_color_jitter(nd.array(images), 0.2, 0, 0.4, 0).asnumpy()
    brightness = (result @ luma)[:, 0, 0] / (images @ luma)[:, 0, 0]
    saturation = np.ptp(result[:, 0, 0], axis=1) / np.ptp(images[:, 0, 0], axis=1) / brightness
    assert 0.15 < abs(brightness - 1).max() <= 0.2 and 0.3 < abs(saturation - 1).max() <= 0.4


def test_fourier_transforms_and_the_count_sketch(ctx):
    signal = IMAGES[0, :, :, 0]
    spectrum = nd.contrib.fft(nd.array(signal))
    assert_close(spectrum.asnumpy(), np.fft.fft(signal).view("float32"))
    assert_close(nd.contrib.ifft(spectrum).asnumpy(), 7 * signal)
    sketch = nd.contrib.count_sketch(nd.array([[1, 2, 4]]), nd.array([[3, 0, 3]]), nd.array([[1, 1, -1]]), out_dim=4)
    assert sketch.asnumpy().tolist() == [[2, 0, 0, -3]]


def test_lambs_second_phase_moves_the_master_weight(ctx):
    weight, master, one = nd.ones(2, dtype="float16"), nd.ones(2), nd.ones(1)
    for _ in range(10):
        nd.mp_lamb_update_phase2(weight, nd.ones(2), one, one, master, lr=1e-4, out=weight)
    np.testing.assert_allclose(master.asnumpy(), 0.999, atol=1e-6)
    assert weight.asnumpy().tolist() == [np.float16(0.999)] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("image.to_tensor(ones((4, 5)))", r"\(height, width, channels\).*\(4, 5\)"),
        ("image.normalize(ones((4, 5, 3)), (1, 2, 3))", "mean has 3 values.* 4 channels"),
        ("image.crop(ones((4, 5, 3)), 3, 0, 3, 2)", r"3x2 pixels at \(3, 0\).* 5x4"),
        ("image.resize(ones((4, 5, 3)), (0, 2))", "positive width"),
        ("image.random_hue(ones((3, 4, 5)), 0, 1)", "1 or 3 channels"),
        ("multi_sgd_update(ones(2), ones(2), lrs=(1, 2), wds=0)", "lrs has 2 value.* 1 weight"),
        ("multi_sgd_update(ones(2), ones(3), lrs=1, wds=0)", r"'grad_0' has shape \(3,\)"),
        ("multi_sgd_update(*[ones(2)] * 4, lrs=1, wds=0)", "takes 2 input"),
        ("preloaded_multi_sgd_update(*[ones(2)] * 4)", "lrs must have 1 element"),
        ("random_pdf_normal(ones((3, 2)), ones(2), ones(2))", "further axes"),
        ("contrib.ifft(ones((2, 3)))", "pairs"),
        ("contrib.count_sketch(ones((1, 1)), ones(1), ones(1), out_dim=1)", "h has 1"),
        ("contrib.RROIAlign(ones((1, 1, 3, 3)), ones((1, 5)), (1, 1), 1)", r"\(R, 6\).*angle"),
        ("_internal._sample_unique_zipfian(3, shape=(1, 4))", "1 to 3 columns"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        eval(call, dict(vars(nd)))
