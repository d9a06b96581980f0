import random
import warnings

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.data_files import damaged, detection_records, picture, png, scene_label

SHAPE = (3, 48, 48)
GOOD = [2, 5, 0, 0.1, 0.2, 0.5, 0.6]


def record_iter(paths, batch_size=7, **options):
    return mx.io.ImageDetRecordIter(path_imgrec=paths[0], data_shape=SHAPE, batch_size=batch_size, **options)


def image_iter(paths, batch_size=7, **options):
    return mx.image.ImageDetIter(batch_size, SHAPE, paths[0], path_imgidx=paths[1], **options)


def objects_of(label):
    """From a row of either iterator."""
    if label.ndim == 2:
        return label[label[:, 0] >= 0]
    length, header, width = label[3:6].astype(int)
    return label[4 + header : 4 + length].reshape(-1, width)


BOTH = pytest.mark.parametrize("make", [record_iter, image_iter])
RESTLESS = {
    record_iter: {"rand_crop_prob": 0.8, "min_crop_scales": 0.3, "rand_pad_prob": 0.5, "max_pad_scale": 2}
    | {"rand_mirror_prob": 0.5, "fill_value": 0},
    image_iter: {"rand_crop": 0.8, "rand_pad": 0.5, "rand_mirror": True, "pad_val": 0},
}


@BOTH
def test_boxes_follow_what_they_mark(tmp_path, make):
    scene = np.zeros((200, 300, 3), np.uint8)
    scene[40:120, 30:150] = 255
    encoded = png(scene)
    random.seed(0)
    batch = make(detection_records(tmp_path, [GOOD] * 40, lambda _: encoded), 40, **RESTLESS[make]).next()
    for image, label in zip(batch.data[0].asnumpy(), batch.label[0].asnumpy()):
        ys, xs = np.nonzero(image[0] > 127)
        np.testing.assert_allclose(objects_of(label)[0, 1:] * 48, [xs[0], ys[0], xs[-1] + 1, ys[-1] + 1], atol=1.6)
    assert len(np.unique(batch.label[0].asnumpy(), axis=0)) > 30


@BOTH
def test_batches_are_on_the_host_and_an_image_may_show_nothing(tmp_path, make):
    paths = detection_records(tmp_path, [GOOD, [2, 5], [2, 5, -1, -1, -1, -1, -1]])
    with mx.gpu(1):
        (batch,) = make(paths, 3, **RESTLESS[make])
    assert batch.data[0].context == batch.label[0].context == mx.cpu()
    assert [len(objects_of(label)) for label in batch.label[0].asnumpy()] == [1, 0, 0]


def test_augmentation_depends_only_on_seed_pass_and_record(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock_mx.io._records._SMALL_ROW_PIXELS", 0)

    def by_id(**options):
        batches = record_iter(paths, random_hue_prob=1, max_random_hue=9, **RESTLESS[record_iter], **options)
        rows = (row for batch in batches for row in zip(batch.index, batch.data[0], batch.label[0]))
        return {key: (data.asnumpy().tobytes(), label.asnumpy().tobytes()) for key, data, label in rows}

    paths = detection_records(tmp_path)
    assert by_id() == by_id(batch_size=1, shuffle=True, preprocess_threads=1) != by_id(seed=1)


@BOTH
def test_every_part_has_the_same_room_for_labels(tmp_path, make):
    paths = detection_records(tmp_path, [scene_label(0), scene_label(2)])
    assert make(paths, num_parts=2).provide_label == make(paths).provide_label


@BOTH
@pytest.mark.parametrize(
    ("label", "message"),
    [
        ([*GOOD, 1, 131, 0.2, 0.5, 0.6], r"box 1, \[1, 131, 0.2, 0.5, 0.6\], ends before it starts.*counted from 0"),
        ([2, 5, 0, 0.1, np.nan, 0.5, 0.6], "box 0, .* is not finite"),
        (GOOD[:-1], "no whole number of objects of 5"),
        (GOOD[2:], r"starts \[0, 0.1\]. A detection label starts with"),
        (3, "a label of 1 value"),
    ],
)
def test_a_bad_label_is_named_at_once(tmp_path, make, label, message):
    with pytest.raises(mx.MXNetError, match=rf"(Record 1 \(at offset \d+\)|Image 11) of .*scenes\.rec.*{message}"):
        make(detection_records(tmp_path, [GOOD, label]))


@BOTH
@pytest.mark.parametrize(("box", "message"), [([0.5, 0.2, 0.5, 0.6], "has no area"), ([5, 4, 20, 18], "outside")])
def test_doubtful_boxes_get_one_warning(tmp_path, make, box, message):
    with pytest.warns(UserWarning, match=rf"scenes\.rec: box 1, .*{message}.* 1 more") as caught:
        make(detection_records(tmp_path, [GOOD, [*GOOD, 1, *box], [*GOOD, 1, *box]]))
    assert [warning.filename for warning in caught] == [__file__]


@BOTH
def test_a_broken_image_is_named_and_the_pass_can_go_on(tmp_path, make):
    iterator = make(detection_records(tmp_path, pixels=lambda n: png(picture(n))[: 100 if n == 1 else None]), 2)
    with pytest.raises(mx.MXNetError, match=r"(Record 1 .*|Image 11) of .*scenes\.rec"):
        iterator.next()
    assert len(list(iterator)) == 3


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (record_iter, {"label_pad_width": 10}, "Record 1 .* 15 values, but label_pad_width is 10"),
        (record_iter, {"label_width": 9}, "Record 1 .* label_width is 9"),
        (record_iter, {"min_crop_overlaps": [0.1, 0.3]}, "min_crop_overlaps has 2 values, but num_crop_sampler is 1"),
        (record_iter, {"min_crop_scales": "[0.9]", "max_crop_scales": "(0.5,)"}, r"min_crop_scales \(0.9\)"),
        (record_iter, {"resize_mode": "fill"}, "force, fit or shrink"),
        (record_iter, {"rand_mirror": True}, "Did you mean 'rand_mirror_prob'"),
        (image_iter, {"rand_crop": 1, "area_range": (1, 0.5)}, "area_range must be"),
        (image_iter, {"rand_crop": 1, "max_attempts": [1, 2], "min_object_covered": [0] * 3}, "equally long"),
    ],
)
def test_bad_options_are_named(tmp_path, make, options, message):
    with pytest.raises((mx.MXNetError, ValueError), match=message):
        make(detection_records(tmp_path), **options)


def test_reshaping_changes_the_batches(tmp_path):
    iterator = image_iter(detection_records(tmp_path))
    iterator.reshape((3, 5, 9), (4, 6))
    batch = iterator.next()
    assert [batch.data[0].shape, batch.label[0].shape] == [(7, 3, 5, 9), (7, 4, 6)]
    with pytest.raises(ValueError, match="4 objects or more"):
        iterator.reshape(label_shape=(3, 6))
    with pytest.raises(mx.MXNetError, match=r"Image 11 .* objects of 5 values, but Image 10 .* of 6"):
        image_iter(detection_records(tmp_path, [scene_label(0), GOOD]))


def test_drawings_are_bgr_with_the_normalisation_undone(tmp_path):
    paths = detection_records(tmp_path, [GOOD], lambda _: np.full((9, 9, 3), (200, 100, 50), np.uint8))
    (drawing,) = image_iter(paths, mean=True, std=True).draw_next((1, 2, 3), 1, True, True)
    expected = np.full((48, 48, 3), (50, 100, 200))
    expected[[9, 28], 4:25] = expected[9:29, [4, 24]] = 3, 2, 1
    np.testing.assert_allclose(drawing, expected, atol=1)
    (named,) = image_iter(paths).draw_next((1, 2, 3), 1, id2labels={0: "cat"})
    assert np.abs(named - expected)[10:28, 5:24].max() > 50


@BOTH
def test_damaged_labels_are_read_or_refused(tmp_path, make):
    rng, encoded, refusals = np.random.default_rng(0), png(picture(0, 6, 6)), 0
    for _ in range(150):
        raw = damaged(np.float32(scene_label(1)).tobytes(), rng)
        label = np.frombuffer(raw, np.float32, len(raw) // 4).copy()
        if label.size and rng.random() < 0.5:
            label[rng.integers(label.size)] = rng.choice([-1, 0, 2, 5, 1e-40, 3e38, -3e38, np.inf])
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                warnings.simplefilter("ignore", UserWarning)
                (batch,) = make(detection_records(tmp_path, [label], lambda _: encoded), 1, **RESTLESS[make])
        except mx.MXNetError as error:
            assert "scenes.rec" in str(error)
            refusals += 1
        else:
            edges = objects_of(batch.label[0].asnumpy()[0])[:, 1:5]
            assert np.isfinite(edges).all() and (edges[:, :2] <= edges[:, 2:]).all()
    assert 40 < refusals < 130
