import gzip
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock import sources
from tests.support.data_files import damaged, image_records, picture

JITTER = {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "random_h": 20, "random_l": 20, "pca_noise": 0.1}
WARP = {"max_rotate_angle": 10, "max_shear_ratio": 0.1, "max_aspect_ratio": 0.2, "min_random_scale": 0.8, "pad": 2}


def records(path, **options):
    return mx.io.ImageRecordIter(**{"path_imgrec": path, "data_shape": (3, 12, 14), "batch_size": 3, **options})


def by_label(iterator):
    found = {}
    for batch in iterator:
        rows = len(batch.label[0]) - batch.pad
        found |= zip(batch.label[0].asnumpy()[:rows], (row.tobytes() for row in batch.data[0].asnumpy()))
    iterator.reset()
    return found


def counting(rows, **options):
    return mx.io.NDArrayIter(np.arange(rows), np.arange(rows), batch_size=2, **options)


def firsts(iterator):
    return [int(batch.data[0].asnumpy()[0]) for batch in iterator]


@pytest.mark.parametrize(
    "augmenting",
    [
        {**JITTER, **WARP, "rand_crop": True, "rand_mirror": True, "inter_method": 10},
        {"random_resized_crop": True, "min_random_area": 0.2, "max_aspect_ratio": 0.3, "max_random_contrast": 0.2},
        {"min_crop_size": 8, "max_crop_size": 18, "rand_crop": True, "max_random_illumination": 9},
        {"pad": 3, "rand_crop": True, "rand_mirror": True},
    ],
)
def test_augmentation_depends_only_on_seed_epoch_and_record(tmp_path, monkeypatch, augmenting):
    monkeypatch.setattr("oarlock_mx.io._records._SMALL_ROW_PIXELS", 0)
    monkeypatch.setattr("oarlock_engine.data.images._LEAST_SHARE", 1)
    path, index = image_records(tmp_path)
    options = {"round_batch": False, **augmenting}
    plain = records(path, preprocess_threads=1, **options)
    other = records(path, path_imgidx=index, shuffle=True, batch_size=2, **options)
    first, second = by_label(plain), by_label(plain)
    assert [by_label(other), by_label(other)] == [first, second]
    parts = [by_label(records(path, num_parts=2, part_index=part, **options)) for part in (0, 1)]
    assert parts[0] | parts[1] == first
    assert first != second
    assert first != by_label(records(path, seed=1, **options))


def test_every_corner_and_both_sides_are_drawn(tmp_path):
    iterator = records(
        image_records(tmp_path, 1)[0], data_shape=(3, 20, 26), pad=1, rand_crop=True, rand_mirror=True, batch_size=1
    )
    padded = np.pad(picture(0), [(1, 1), (1, 1), (0, 0)], constant_values=255).transpose(2, 0, 1).astype("f")
    crops = [padded[:, y : y + 20, x : x + 26] for y in range(3) for x in range(3)]
    expected = {each.tobytes() for crop in crops for each in (crop, crop[..., ::-1])}
    assert {by_label(iterator)[0] for _ in range(150)} == expected


@pytest.mark.parametrize("width", [1, 3])
def test_records_that_are_read_together_or_in_parts_keep_their_labels_and_ids(tmp_path, width):
    magic, image = struct.pack("<I", 0xCED7230A), mx.recordio.pack_img((0, 0, 0, 0), picture(0), img_fmt=".png")[24:]
    labels = np.arange(6 * width).reshape(6, width).squeeze()
    with mx.recordio.MXRecordIO(str(tmp_path / "a.rec"), "w") as writer:
        for number, label in enumerate(labels):
            second_id = int.from_bytes(magic, "little") if number == 4 else 0
            writer.write(mx.recordio.pack((0, label, 2**40 + number, second_id), image))
    batches = list(records(tmp_path / "a.rec", label_width=width))
    np.testing.assert_array_equal(np.concatenate([batch.label[0].asnumpy() for batch in batches]), labels)
    assert [key - 2**40 for batch in batches for key in batch.index.tolist()] == list(range(6))
    np.testing.assert_array_equal(*(batch.data[0].asnumpy() for batch in batches))


def test_a_file_that_is_cut_short_while_it_is_read_is_named(tmp_path):
    iterator = records(path := Path(image_records(tmp_path)[0]), batch_size=7)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(mx.MXNetError, match=r"images\.rec is truncated"):
        iterator.next()


def test_shuffled_passes_differ_and_together_give_each_record_equally_often(tmp_path):
    iterator, passes = records(image_records(tmp_path)[0], shuffle=True), []
    for _ in range(3):
        passes += [label for batch in iterator for label in batch.label[0].asnumpy()]
        iterator.reset()
    orders = np.reshape(passes, (3, 7))
    assert (np.sort(orders) == np.arange(7)).all()
    assert len(np.unique(orders, axis=0)) == 3


def test_batches_are_on_the_host_and_options_may_be_text(tmp_path):
    with mx.gpu(0):
        batch = records(image_records(tmp_path)[0], data_shape="(3, 20, 26)", mirror="true", batch_size="9").next()
    assert (batch.data[0].context, batch.label[0].context, batch.pad) == (mx.cpu(), mx.cpu(), 2)
    np.testing.assert_array_equal(batch.data[0].asnumpy()[8], picture(1)[:, ::-1].transpose(2, 0, 1))


def test_a_broken_image_is_named_and_the_pass_can_go_on(tmp_path):
    iterator = records(image_records(tmp_path, broken=4)[0])
    iterator.next()
    with pytest.raises(mx.MXNetError, match=r"Record 4 \(at offset \d+\) of .*images.rec cannot be decoded"):
        iterator.next()
    assert iterator.next().label[0].asnumpy().tolist() == [6, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rand_miror": 1}, "'rand_miror' is not supported.*'rand_mirror'"),
        ({"data_shape": (12, 14, 3)}, "channels, height, width"),
        ({"data_shape": None}, "needs data_shape"),
        ({"batch_size": "many"}, "not a valid batch_size"),
        ({"part_index": 1}, "below num_parts"),
        ({"label_width": 2}, "Record 0.*1 label.*label_width is 2"),
        ({"min_crop_size": 30, "max_crop_size": 30}, "Record 0.*the image is 26x20"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(mx.MXNetError, match=message):
        records(image_records(tmp_path)[0], **options).next()


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
def test_mnist_files_are_read_or_refused(tmp_path, packing):
    intact, rng = packing(struct.pack(">4I", 2051, 4, 2, 2) + bytes(range(16))), np.random.default_rng(0)
    (tmp_path / "images").write_bytes(intact)
    (tmp_path / "labels").write_bytes(packing(struct.pack(">2I", 2049, 4) + bytes(range(4))))
    options = {"image": tmp_path / "images", "label": tmp_path / "labels", "batch_size": 4, "flat": True}
    batch = mx.io.MNISTIter(**options).next()
    np.testing.assert_array_equal(batch.data[0].asnumpy()[:, 0] * 64, batch.label[0].asnumpy())
    for _ in range(200):
        (tmp_path / "images").write_bytes(damaged(intact, rng))
        try:
            mx.io.MNISTIter(**options).next()
        except mx.MXNetError as error:
            assert "images" in str(error)


@pytest.mark.parametrize("kept", [slice(6), slice(6, None), slice(None, None, 2), slice(0)], ids=str)
def test_an_index_that_lacks_records_loses_none(tmp_path, kept):
    path, index = image_records(tmp_path, 12)
    Path(index).write_text("".join(Path(index).read_text().splitlines(keepends=True)[kept]))
    assert list(by_label(records(path, path_imgidx=index))) == list(range(12))
    with pytest.raises(mx.MXNetError, match=r"images\.idx does not list every record"):
        sources.ImageRecords(path, (3, 8, 8), index=index)
    with pytest.raises(mx.MXNetError, match=r"images\.idx does not list every record"):
        mx.image.ImageIter(3, (3, 8, 8), path_imgrec=path, path_imgidx=index)


def test_an_index_that_repeats_records_gives_each_once(tmp_path):
    path, index = image_records(tmp_path, 12)
    Path(index).write_text(Path(index).read_text() * 2)
    options = {"path_imgrec": path, "path_imgidx": index, "batch_size": 1, "data_shape": (3, 8, 8)}
    for iterator in (mx.io.ImageRecordIter(**options), mx.image.ImageIter(**options)):
        assert [batch.label[0].asscalar() for batch in iterator] == list(range(12))
    assert len(sources.ImageRecords(path, (3, 8, 8), index=index)) == 12
    assert len(mx.gluon.data.RecordFileDataset(path)) == 12


def test_a_gap_that_the_sample_of_an_index_missed_is_found_when_it_is_read(tmp_path, monkeypatch):
    path, index = image_records(tmp_path, 3)
    first, _, last = Path(index).read_text().splitlines(keepends=True)
    Path(index).write_text(first + last)
    monkeypatch.setattr("oarlock_engine.data.records.RecordFile.is_covered_by", lambda *_: True)
    with pytest.raises(mx.MXNetError, match=r"images\.idx does not list every record"):
        records(path, path_imgidx=index).next()


@pytest.mark.parametrize(
    "read",
    [
        mx.nd.load,
        mx.image.imread,
        records,
        sources.CSV,
        sources.ArrayFiles,
        lambda path: sources.ArrayFiles(data=path),
        lambda path: mx.io.MNISTIter(image=path, label=path),
    ],
)
def test_a_git_lfs_pointer_is_called_one(tmp_path, read):
    (tmp_path / "file").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    with pytest.raises(mx.MXNetError, match=r"file is a Git LFS pointer.*git lfs pull"):
        read(str(tmp_path / "file"))


def carrying(kind, folder):
    """Seven rows in batches of five, each labelled with its number."""
    images = {"batch_size": 5, "data_shape": (3, 8, 8), "path_imgrec": image_records(folder)[0]}
    np.savetxt(path := folder / "a.csv", np.arange(7))
    return {
        "csv": lambda: mx.io.CSVIter(data_csv=path, label_csv=path, data_shape=1, batch_size=5),
        "records": lambda: mx.io.ImageRecordIter(**images),
        "arrays": lambda: mx.io.NDArrayIter(np.arange(7), np.arange(7), 5, last_batch_handle="roll_over"),
        "images": lambda: mx.image.ImageIter(last_batch_handle="roll_over", **images),
    }[kind]()


def real_labels(iterator):
    return [label for batch in iterator for label in batch.label[0].asnumpy()[: 5 - batch.pad].tolist()]


@pytest.mark.parametrize("wrap", [lambda inner: inner, mx.io.PrefetchingIter, lambda inner: mx.io.ResizeIter(inner, 2)])
@pytest.mark.parametrize("kind", ["csv", "records", "arrays", "images"])
def test_a_pass_for_scoring_has_each_row_once_whatever_came_before(tmp_path, kind, wrap):
    iterator = wrap(carrying(kind, tmp_path))
    for before in ("", "", "r", "rp", "rpr", "rprp", "rn", "rprn"):
        for step in before:
            {"r": iterator.reset, "p": lambda: list(iterator), "n": iterator.next}[step]()
        iterator._forget_rollover()
        iterator.reset()
        assert real_labels(iterator) == list(range(7)), before


@pytest.mark.parametrize("kind", ["csv", "records", "arrays", "images"])
def test_training_rolls_over_again_after_scoring(tmp_path, kind):
    fresh, scored = carrying(kind, tmp_path), carrying(kind, tmp_path)
    scored._forget_rollover()
    scored.reset()
    scored.reset()
    assert real_labels(scored) == list(range(7))
    for _ in range(3):
        scored.reset()
        assert real_labels(scored) == real_labels(fresh)
        fresh.reset()


def test_resize_iter_wraps_and_refuses_an_empty_source():
    resized = mx.io.ResizeIter(counting(6), 4, reset_internal=False)
    assert firsts(resized) == [0, 2, 4, 0]
    resized.reset()
    assert firsts(resized) == [2, 4, 0, 2]
    with pytest.raises(mx.MXNetError, match="gives no batch"):
        mx.io.ResizeIter(counting(1, last_batch_handle="discard"), 1).next()


def test_prefetching_joins_renames_and_resets():
    joined = mx.io.PrefetchingIter([counting(6), counting(6)], [{"data": "left"}, {"data": "right"}])
    assert [desc.name for desc in joined.provide_data] == ["left", "right"]
    assert len(joined.next().data) == 2
    joined.reset()
    assert (firsts(joined), firsts(joined)) == ([0, 2, 4], [])
    with pytest.raises(mx.MXNetError, match="same number"):
        list(mx.io.PrefetchingIter([counting(6), counting(4)]))


def test_prefetching_hands_errors_to_the_consumer():
    source = counting(6)
    source.getdata = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        mx.io.PrefetchingIter(source).next()


def test_prefetching_gives_up_on_a_stuck_iterator_and_says_where_it_is():
    source, released = counting(2), threading.Event()

    def read_from_a_dead_disk():
        released.wait(60)
        return [mx.nd.ones(2)]

    source.getdata = read_from_a_dead_disk
    prefetching = mx.io.PrefetchingIter(source, timeout=0.2)
    for call in (prefetching.next, prefetching.reset):
        with pytest.raises(mx.MXNetError, match=r"(?s)NDArrayIter gave no batch in 0.2 s.*read_from_a_dead_disk"):
            call()
    released.set()
    prefetching._timeout = 60
    assert firsts(prefetching) == [1]


def test_unfinished_iterators_do_not_hold_up_the_exit_and_pillow_waits_for_its_use(tmp_path):
    program = f"""
import sys, threading, oarlock_mx as mx
from oarlock_engine.support.notices import send_notices_to
send_notices_to(None)
assert "PIL" not in sys.modules
images = mx.io.ImageRecordIter(path_imgrec={image_records(tmp_path)[0]!r}, data_shape=(3, 8, 8), batch_size=1)
images.next()
stuck = mx.io.NDArrayIter(mx.nd.ones(4))
stuck.next = threading.Event().wait
kept = mx.io.PrefetchingIter([stuck, images])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
