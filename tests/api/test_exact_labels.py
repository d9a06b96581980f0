"""A whole number in a label reaches the batch as it is, or is refused."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock import sources
from tests.support.data_files import image_records, picture, png

ODD = 17672687


@pytest.mark.parametrize("label", [ODD, -ODD, float(ODD), [0.5, ODD], np.array([ODD], np.int32), 2**62 + 1])
def test_a_record_refuses_a_label_that_it_would_round(label):
    with pytest.raises(ValueError, match=r"id 4 has the label -?\d+, which float32 cannot hold"):
        mx.recordio.pack((0, label, 4, 0), b"")


@pytest.mark.parametrize("label", [2**24, 2**30, 0.1, ODD + 0.5, 1e30, np.inf])
def test_a_record_takes_any_other(label):
    assert mx.recordio.unpack(mx.recordio.pack((0, label, 0, 0), b""))[0].label == np.float32(label)


def iterators(folder, labels):
    np.savetxt(table := folder / "a.csv", labels)
    (folder / "a.png").write_bytes(png(picture(0)))
    (listing := folder / "a.lst").write_text("".join(f"{key}\t{label}\ta.png\n" for key, label in enumerate(labels)))
    (path, index), images = image_records(folder, 2), {"batch_size": 2, "data_shape": (3, 8, 8)}
    return [
        mx.io.NDArrayIter(np.ones(2), np.array(labels), 2),
        mx.io.CSVIter(data_csv=table, label_csv=table, data_shape=1, batch_size=2),
        mx.io.ImageRecordIter(path_imgrec=path, path_imglist=listing, **images),
        mx.image.ImageIter(path_imgrec=path, path_imglist=listing, **images),
        mx.image.ImageIter(path_imgrec=path, path_imgidx=index, path_imglist=listing, **images),
        mx.image.ImageIter(
            path_imglist=listing, path_root=folder, dtype="int64" if labels[1] == 3 else "float32", **images
        ),
        mx.image.ImageIter(imglist=[[label, "a.png"] for label in labels], path_root=folder, **images),
    ]


@pytest.mark.parametrize(
    ("labels", "dtype"), [([ODD, 3], np.int64), ([2**24, 3], np.float32), ([ODD, 0.1], np.float32)]
)
def test_iterators_widen_only_whole_labels_that_float32_would_round(tmp_path, labels, dtype):
    for iterator in iterators(tmp_path, labels):
        assert iterator.provide_label[0].dtype == dtype
        np.testing.assert_array_equal(iterator.next().label[0].asnumpy(), np.array(labels, dtype), strict=True)


def test_sources_keep_whole_labels(tmp_path):
    iterators(tmp_path, [ODD, 3])
    (tmp_path / "b.csv").write_text(f"1,{ODD},0.5,4099,{2**62 + 1}\n2,3,1,1,1\n")
    for source, expected in [
        (sources.ImageFolder(tmp_path, (3, 8, 8), listing=tmp_path / "a.lst"), ODD),
        (sources.CSV(tmp_path / "b.csv", data=[0], label=1), ODD),
        (sources.CSV(tmp_path / "b.csv", data=[0], label=[1, 2]), [ODD, 0.5]),
        (sources.CSV(tmp_path / "b.csv", data=[0], label=3, dtype="float16"), 4099),
        (sources.CSV(tmp_path / "b.csv", data=[0], label=4, dtype="int64"), 2**62 + 1),
    ]:
        assert source.read(np.array([0]), np.random.default_rng(0))["softmax_label"].tolist() == [expected]
    with pytest.raises(mx.MXNetError, match=r"line 1: column 5 .* float32 cannot hold"):
        sources.CSV(tmp_path / "b.csv", data=[0], label=4)


@pytest.mark.parametrize(("word", "dtype"), [(ODD, "float32"), (ODD, "int32"), (4099, "float16")])
def test_words_keep_their_numbers(word, dtype):
    iterator = mx.rnn.BucketSentenceIter([[1, word]], 1, dtype=dtype)
    assert iterator.next().label[0].astype(iterator.provide_label[0].dtype).asnumpy().tolist() == [[word, -1]]


def test_labels_that_cannot_be_widened_are_refused(tmp_path):
    options = {"batch_size": 1, "data_shape": (3, 8, 8), "path_root": tmp_path}
    with pytest.raises(ValueError, match=f"Image 1 .* {ODD}, which float32 cannot hold"):
        mx.image.ImageDetIter(imglist=[[[3, 5, ODD, 0, 0.1, 0.1, 0.5, 0.5], "a.png"]], **options)
    with pytest.raises(ValueError, match="which int32 cannot hold"):
        mx.image.ImageIter(imglist=[[2**40, "a.png"]], dtype="int32", **options)


def test_a_module_regresses_on_widened_labels():
    data = mx.io.NDArrayIter(np.ones((2, 1)), np.array([ODD, ODD]), 2)
    net = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), name="softmax")
    module = mx.mod.Module(net)
    module.fit(
        data, eval_metric="mse", num_epoch=1, initializer=mx.init.Zero(), optimizer_params={"learning_rate": 0.5}
    )
    np.testing.assert_allclose(module.predict(data).asnumpy(), ODD, rtol=1e-6)
