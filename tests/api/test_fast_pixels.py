"""The quick decoder and the compiled loops, against Pillow and the NumPy functions that they stand in for."""

import io

import numpy as np
import pytest
from PIL import Image

import oarlock_mx as mx
from oarlock_engine.data import byte_pixels, codec, jpeg, pixels, png
from oarlock_engine.data.generators import Generators
from oarlock_engine.support import imaging
from tests.support.data_files import damaged

BYTES = np.dtype(np.uint8)


def noise(height, width, channels=3):
    return np.random.default_rng(0).integers(256, size=(height, width, channels), dtype=np.uint8)


def encoded(mode="RGB", **options):
    stream = io.BytesIO()
    Image.fromarray(noise(53, 37)).convert(mode).save(stream, "JPEG", **options)
    return stream.getvalue()


def by_pillow(data, mode="RGB"):
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(data)).convert(mode)))


@pytest.mark.parametrize("channels", [1, 3, 4, 6])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16"])
@pytest.mark.parametrize("interpolation", range(5))
def test_any_dtype_and_depth_is_resized_as_floats_are(channels, dtype, interpolation):
    image = noise(31, 45, channels).astype(dtype)[2:, :2:-1]
    for size in ((1, 1), (9, 70), (100, 11), (42, 13), (17, 29)):
        planes = [pixels.resize(image[..., [at]].astype("f"), *size, interpolation, None) for at in range(channels)]
        resized = pixels.resize(image, *size, interpolation, None)
        assert resized.dtype == dtype
        np.testing.assert_allclose(resized, pixels.saturated(np.dstack(planes), image.dtype).astype("f"), atol=1)
    np.testing.assert_array_equal(pixels.flipped(image.astype(BYTES)), image[:, ::-1])


@pytest.mark.parametrize(
    ("name", "channels", "settings"),
    [
        *(
            (f"scale_{quality}", channels, (factor,))
            for quality in ("brightness", "contrast", "saturation")
            for channels, factor in ((1, 0.613), (3, 0.377), (3, 1.731))
        ),
        ("add_lighting", 3, (np.array([0.7, -2, 5]), imaging.IMAGENET_EIGENVALUES, imaging.IMAGENET_EIGENVECTORS)),
        *(("shift_hls", 3, shifts) for shifts in ((0, 0, 0), (17.3, -31.7, 40.1), (-50.3, 60.3, -90.1))),
    ],
)
def test_bytes_are_recoloured_as_floats_are(name, channels, settings):
    image = noise(40, 50, channels)[:, 3:]
    image[0, :3] = [[0], [255], [9]]
    expected = getattr(pixels, name)(image, *settings).clip(0, 255)
    np.testing.assert_allclose(getattr(byte_pixels, name)(image, *settings), expected, rtol=0, atol=0.51)


@pytest.mark.parametrize(
    "options",
    [*({"subsampling": kind} for kind in range(3)), {"progressive": True}, {"restart_marker_rows": 1}, {"mode": "L"}],
    ids=str,
)
def test_a_jpeg_has_pillows_pixels(options):
    data = encoded(**options)
    np.testing.assert_array_equal(jpeg.Decoder(3).decode(data), by_pillow(data), strict=True)
    np.testing.assert_array_equal(jpeg.Decoder(1).decode(data), codec._through_pillow(data, 1, ""), strict=True)


def test_cmyk_jpegs_are_left_to_pillow():
    assert jpeg.Decoder(3).decode(encoded("CMYK")) is None


def test_jpegs_that_begin_alike_are_each_checked_for_size_and_colours():
    files = [encoded(), encoded(), encoded("CMYK"), encoded("L"), encoded(optimize=True), encoded()[:-200]]
    decoder = jpeg.Decoder(3)
    assert [decoder.decode(data) is None for data in files] == [False, False, True, False, False, True]


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("L", 3), ("RGB", 3), ("RGBA", 4)])
def test_a_plain_png_has_pillows_pixels(mode, channels):
    Image.fromarray(noise(9, 7, 4)).convert(mode).save(stream := io.BytesIO(), "PNG")
    data = stream.getvalue()
    np.testing.assert_array_equal(png.decode(data, channels), codec._through_pillow(data, channels, ""), strict=True)
    with pytest.raises(mx.MXNetError, match="The photo cannot be decoded"):
        codec.decode(data[:50] + bytes(20) + data[70:], channels, "The photo")


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_windows_are_cut_from_images_of_any_size_as_numpy_pads_and_crops(channels):
    rng, images, windows, expected = np.random.default_rng(0), [], [], []
    for mirrored in [0, 1] * 40:
        image = noise(*rng.integers(1, 12, 2), channels)
        top, left = (rng.integers(length + 18 - side + 1) for length, side in zip(image.shape, (5, 6)))
        window = np.pad(image, [(9, 9), (9, 9), (0, 0)], constant_values=7)[top : top + 5, left : left + 6]
        images.append(image)
        windows.append((*image.shape[:2], top - 9, left - 9, mirrored))
        expected.append(window[:, ::-1] if mirrored else window)
    byte_pixels.cut(images, np.array(windows), 7, out := np.empty((80, 5, 6, channels), np.uint8))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("ending", [b"", b"\xff\x1f\x00\x00\xff\xd9"])
def test_a_jpeg_that_breaks_off_is_refused(ending):
    with pytest.raises(mx.MXNetError, match="The photo cannot be decoded"):
        codec.decode(encoded()[:-200] + ending, 3, "The photo")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damaged_jpegs_are_read_or_refused():
    intact, rng = encoded(), np.random.default_rng(0)
    for _ in range(300):
        try:
            assert codec.decode(damaged(intact, rng), 3, "The photo").shape[2] == 3
        except mx.MXNetError as error:
            assert "The photo cannot be decoded" in str(error)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_crop_from_a_record_is_normalised(tmp_path, dtype):
    with mx.recordio.MXRecordIO(str(tmp_path / "a.rec"), "w") as writer:
        writer.write(mx.recordio.pack((0, 0, 0, 0), encoded()))
    options = {"data_shape": (3, 9, 11), "mirror": True, "mean_g": 100, "std_b": 4, "scale": 2, "dtype": dtype}
    batch = mx.io.ImageRecordIter(path_imgrec=tmp_path / "a.rec", batch_size=1, **options).next()
    expected = (by_pillow(encoded())[22:31, 13:24][:, ::-1] - [0, 100, 0]) * [2, 2, 0.5]
    np.testing.assert_array_equal(batch.data[0].asnumpy()[0], expected.transpose(2, 0, 1).astype(dtype), strict=True)


def test_generators_give_numpys_numbers_one_by_one_and_all_at_once():
    seeds = np.random.default_rng(0).integers(2**63, size=200).tolist()
    expected = [np.random.default_rng(seed).random(5) for seed in seeds]
    np.testing.assert_array_equal([rng.random(5) for rng in Generators.from_seeds(seeds)], expected)
    np.testing.assert_array_equal(Generators.from_seeds(seeds).first_numbers(5), expected)
    keyed = Generators.from_keys(np.array([0, 1, 2**64 - 1, *seeds], np.uint64))
    np.testing.assert_array_equal(keyed.first_numbers(3), [rng.random(3) for rng in keyed])
