import io
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import oarlock_mx as mx
from oarlock_engine.data import pixels
from tests.support.data_files import detection_records, image_records, picture, png

SIDES = st.integers(1, 30)


@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from(pixels.INTERPOLATIONS))
def test_crops_of_a_flat_image_are_flat_and_lie_inside(height, width, new_height, new_width, interp):
    flat = mx.nd.full((height, width, 3), 200, dtype="uint8")
    for crop, (x, y, w, h) in (
        mx.image.random_size_crop(flat, (new_width, new_height), 0.1, (0.5, 2), interp),
        mx.image.random_crop(flat, (new_width, new_height), interp),
        mx.image.center_crop(flat, (new_width, new_height), interp),
    ):
        np.testing.assert_array_equal(crop.asnumpy(), np.full((new_height, new_width, 3), 200, np.uint8), strict=True)
        assert 0 <= x <= width - w and 0 <= y <= height - h


def test_shifting_hls_by_nothing_changes_nothing():
    colours = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    colours[0, :3] = [[0] * 3, [255] * 3, [9] * 3]
    np.testing.assert_allclose(pixels.shift_hls(colours, 0, 0, 0), colours, atol=0.01)
    np.testing.assert_allclose(pixels.shift_hls(np.uint8([[[255, 0, 0]]]), 60, 0, 0), [[[0, 255, 0]]], atol=0.01)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_every_reader_gives_the_pixels_as_they_are_stored(tmp_path, kind, orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(picture(0)).save(plain := io.BytesIO(), kind)
    Image.fromarray(picture(0)).save(tmp_path / "photo", kind, exif=tags)
    encoded = (tmp_path / "photo").read_bytes()
    path, _ = detection_records(tmp_path, [[2, 5, 0, 0.1, 0.2, 0.3, 0.4]], lambda _: encoded)
    options = {"path_imgrec": path, "batch_size": 1, "data_shape": (3, 20, 26)}
    iterators = [
        mx.io.ImageRecordIter(label_width=7, **options),
        mx.io.ImageDetRecordIter(**options),
        mx.image.ImageIter(label_width=7, **options),
        mx.image.ImageDetIter(aug_list=[], **options),
    ]
    for found in (
        mx.image.imread(tmp_path / "photo").asnumpy(),
        *(mx.recordio.unpack_img(mx.recordio.pack((0, 0, 0, 0), encoded), flag)[1][..., ::-1] for flag in (-1, 1)),
        *(iterator.next().data[0].asnumpy()[0].transpose(1, 2, 0) for iterator in iterators),
    ):
        np.testing.assert_array_equal(found, np.array(Image.open(plain)))


def test_augmenters_leave_their_input_alone_and_follow_the_seeds():
    image = mx.nd.array(picture(0))
    steps = mx.image.CreateAugmenter((3, 8, 9), 16, True, True, True, True, True, 0.3, 0.3, 0.3, 0.3, 0.1, 0.5)
    results = []
    for seed in (0, 0, 1):
        random.seed(seed)
        np.random.seed(seed)
        results.append([step(image).asnumpy().tobytes() for step in steps])
    assert results[0] == results[1] != results[2]
    np.testing.assert_array_equal(image.asnumpy(), picture(0))


def test_records_list_files_and_lists_give_the_same_batches(tmp_path):
    path, index = image_records(tmp_path, 3)
    for number in range(3):
        (tmp_path / f"photo {number}.png").write_bytes(png(picture(number)))
    (tmp_path / "a.lst").write_text("".join(f"{number}\t{number}\tphoto {number}.png\n" for number in range(3)))
    for options in (
        {"path_imgrec": path},
        {"path_imgrec": path, "path_imgidx": index},
        {"path_imglist": tmp_path / "a.lst", "path_root": tmp_path},
        {"imglist": [[number, f"photo {number}.png"] for number in range(3)], "path_root": tmp_path},
    ):
        with mx.gpu(0):
            (batch,) = mx.image.ImageIter(7, (3, 20, 26), **options)
        assert (batch.label[0].asnumpy().tolist(), batch.pad) == ([0, 1, 2, 0, 1, 2, 0], 4)
        assert batch.data[0].context == mx.cpu()
        np.testing.assert_array_equal(batch.data[0].asnumpy()[2], picture(2).transpose(2, 0, 1))


def test_failures_name_the_image(tmp_path):
    path, index = image_records(tmp_path, broken=1)
    with pytest.raises(mx.MXNetError, match=r"Image 1 of .*images.rec is broken"):
        mx.image.ImageIter(2, (3, 8, 8), path_imgrec=path, path_imgidx=index).next()
    with pytest.raises(mx.MXNetError, match=r"Image 0 .* has shape \(3, 20, 26\) once augmented"):
        mx.image.ImageIter(1, (3, 8, 8), path_imgrec=path, aug_list=[]).next()
    with pytest.raises(mx.MXNetError, match=r"images\.idx cannot be decoded"):
        mx.image.imread(index)
