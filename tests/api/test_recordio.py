import os
import pickle
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_mx.recordio import MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img
from tests.support.data_files import damaged, picture, raw_png

MAGIC = struct.pack("<I", 0xCED7230A)


def written(folder, records):
    with MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", "w") as writer:
        for key, record in enumerate(records):
            writer.write_idx(key, record)
    return MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", "r")


@given(st.lists(st.lists(st.just(MAGIC) | st.binary(max_size=5), max_size=6).map(b"".join), max_size=5))
def test_records_come_back_in_order_and_by_key(tmp_path_factory, records):
    reader = written(tmp_path_factory.mktemp("records"), records)
    assert list(iter(reader.read, None)) == records
    assert [reader.read_idx(key) for key in reversed(reader.keys)] == records[::-1]


def test_threads_each_get_their_own_record(tmp_path):
    records = [bytes([number]) * (100 + number) for number in range(200)]
    reader = written(tmp_path, records)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: reader.read(), records)) == records
        assert list(pool.map(reader.read_idx, [*range(200)] * 4)) == records * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_each_get_their_own_record(tmp_path):
    records = [bytes([number]) * 50 for number in range(200)]
    reader, children = written(tmp_path, records), []
    for _ in range(4):
        if (child := os.fork()) == 0:
            try:
                os._exit([reader.read_idx(key) for key in range(200)] != records)
            finally:
                os._exit(2)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert reader.read() == records[0]


def test_a_pickled_reader_goes_on_from_where_it_was(tmp_path):
    reader = written(tmp_path, [b"a", b"b"])
    reader.read()
    copy = pickle.loads(pickle.dumps(reader))
    reader.close()
    assert (copy.read(), copy.read_idx(0)) == (b"b", b"a")


def test_misuse_is_named(tmp_path):
    reader, writer = written(tmp_path, [b"a"]), MXRecordIO(tmp_path / "b.rec", "w")
    for call, kind, message in [
        (lambda: reader.read_idx(5), KeyError, "a.idx has no key 5"),
        (lambda: reader.write(b""), mx.MXNetError, "not open for writing"),
        (writer.read, mx.MXNetError, "not open for reading"),
        (lambda: writer.write("text"), TypeError, "Encode it"),
        (lambda: pickle.dumps(writer), TypeError, "open for writing"),
        (lambda: unpack(pack((0, [1, 2], 0, 0), b"")[:-1]), mx.MXNetError, "claims 2 labels"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_an_absurd_length_is_refused_before_it_is_allocated(tmp_path):
    reader = written(tmp_path, [b"abcd"])
    with open(reader.uri, "ab") as file:
        file.write(MAGIC + struct.pack("<I", 2**29 - 1))
    reader.read()
    tracemalloc.start()
    try:
        with pytest.raises(mx.MXNetError, match=r"a\.rec is truncated.*offset 12"):
            reader.read()
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.rec", "a.idx"])
def test_damaged_files_are_read_or_refused(tmp_path, name):
    image = pack_img((0, [1, 2], 0, 0), picture(0, 4, 4), img_fmt=".png")
    written(tmp_path, [image, pack_img((0, 1, 0, 0), picture(1, 4, 4)), image + bytes(-len(image) % 4) + MAGIC])
    intact, rng, refusals = (tmp_path / name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        (tmp_path / name).write_bytes(damaged(intact, rng))
        try:
            reader = MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "r")
            for record in [*iter(reader.read, None), *map(reader.read_idx, reader.keys)]:
                unpack_img(record)
        except mx.MXNetError:
            refusals += 1
    assert refusals > 100


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3), (5, 6, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_every_pixel(shape, dtype):
    image = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    header, back = unpack_img(pack_img((0, 3, 4, 5), image, img_fmt=".png"))
    assert header == (0, 3, 4, 5)
    np.testing.assert_array_equal(back, image, strict=True)


def test_sixteen_bits_of_grey_with_alpha_and_of_a_tiff_are_kept():
    values = np.random.default_rng(0).integers(2**16, size=(2, 3, 3), dtype=np.uint16)
    _, back = unpack_img(pack((0, 0, 0, 0), raw_png(values[..., :2])))
    np.testing.assert_array_equal(back, values[..., [0, 0, 0, 1]], strict=True)
    tags = {256: 3, 257: 2, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: 2, 279: values.nbytes}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    tiff = b"II*\0" + struct.pack("<I", 44) + values.tobytes() + struct.pack("<H", len(tags)) + directory + bytes(4)
    np.testing.assert_array_equal(unpack_img(pack((0, 0, 0, 0), tiff))[1], values[..., ::-1], strict=True)


def test_published_records_match_their_list(real_models):
    stem = real_models / "rec_cnocr/sample-data_test"
    listed = np.loadtxt(f"{stem}.lst", usecols=range(21))
    reader = MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "r")
    for key, *label in listed:
        header, image = unpack_img(reader.read_idx(key))
        assert (header.label.tolist(), image.shape[:2]) == (label, (32, 280))
    options = {"path_imgrec": f"{stem}.rec", "data_shape": (3, 32, 280), "label_width": 20, "batch_size": len(listed)}
    for iterator in (mx.io.ImageRecordIter(**options), mx.image.ImageIter(path_imglist=f"{stem}.lst", **options)):
        np.testing.assert_array_equal(iterator.next().label[0].asnumpy(), listed[:, 1:])
