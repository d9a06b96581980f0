import contextlib
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock import sources
from oarlock_jobs.shipping import moved_names
from tests.support.data_files import damaged, image_records, picture, png

X = np.arange(24, dtype=np.float32).reshape(6, 4) / 24
Y = np.arange(6) % 2
ROWS = np.array([5, 0, 3])


def read(source, seed=0):
    return source.read(ROWS, np.random.default_rng(seed))


def from_csv(folder):
    np.savetxt("a.csv", np.c_[Y, X], delimiter=",", header="kind,a,b,c,d", comments="")
    return sources.CSV("a.csv", label="kind")


def from_npy(folder):
    np.save("x.npy", np.asfortranarray(X.astype(">f4")))
    np.save("y.npy", Y)
    return sources.ArrayFiles(data="x.npy", softmax_label="y.npy")


def from_npz(folder):
    np.savez("a.npz", data=X, softmax_label=Y)
    return sources.ArrayFiles("a.npz")


def from_compressed_npz(folder):
    np.savez_compressed("a.npz", x=X, y=Y, other=[1])
    return sources.ArrayFiles("a.npz", data="x", softmax_label="y")


def from_records(folder, **augmenting):
    return sources.ImageRecords(image_records(folder, 6)[0], (3, 20, 26), **augmenting)


def from_folders(folder):
    for number in range(6):
        (folder / f"class {number}").mkdir()
        (folder / f"class {number}/a.PNG").write_bytes(png(picture(number)))
        (folder / f"class {number}/._a.png").write_bytes(b"macOS")
    return sources.ImageFolder(".", (3, 20, 26))


@pytest.mark.parametrize("make", [from_csv, from_npy, from_npz, from_compressed_npz, from_records, from_folders])
def test_a_source_travels_without_its_data_and_names_a_missing_file(tmp_path, monkeypatch, make):
    (folder := tmp_path / "data").mkdir()
    monkeypatch.chdir(folder)
    pickled = pickle.dumps(make(folder))
    monkeypatch.chdir(tmp_path)
    expected = {"data": X[ROWS], "softmax_label": Y[ROWS]}
    if make in (from_records, from_folders):
        expected = {"data": np.stack([picture(row).transpose(2, 0, 1) for row in ROWS]), "softmax_label": ROWS}
    assert len(pickle.loads(pickled)) == 6
    np.testing.assert_equal(read(pickle.loads(pickled)), expected)
    folder.rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=f"{folder}.*every node must see"):
        read(pickle.loads(pickled))


def test_augmentation_draws_only_from_the_generator(tmp_path):
    source = from_records(tmp_path, pad=3, rand_crop=True, brightness=0.3)
    first, again, other = (read(source, seed)["data"].tobytes() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("make", "name"), [(from_npy, "x.npy"), (from_npz, "a.npz"), (from_compressed_npz, "a.npz")])
def test_damaged_arrays_are_read_or_refused(tmp_path, monkeypatch, make, name):
    monkeypatch.chdir(tmp_path)
    pickled, rng, refusals = pickle.dumps(make(tmp_path)), np.random.default_rng(0), 0
    intact = (tmp_path / name).read_bytes()
    for _ in range(150):
        (tmp_path / name).write_bytes(damaged(intact, rng))
        try:
            read(pickle.loads(pickled))
        except mx.MXNetError as error:
            refusals += name in str(error)
    assert refusals > 50


def test_workers_train_on_the_rows_of_a_file(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="fc"), name="softmax")
    settings = {"batch_size": 6, "workers": 2, "initializer": mx.init.Zero(), "optimizer_params": {"learning_rate": 1}}
    result = client.submit(net, train=from_csv(tmp_path), **settings).wait(200, progress=False)
    np.testing.assert_allclose(result.params["fc_weight"], (np.eye(2)[Y] - 0.5).T @ X / 6, atol=1e-6)


def test_sources_in_a_released_jobs_pickle_still_read(tmp_path):
    """The fixture has the files, and sources over them that 0.1.0 pickled with relative paths."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/sources-0.1.0.zip", tmp_path)
    with contextlib.chdir(tmp_path):
        *tables, records, listed = moved_names.load(io.BytesIO(Path("sources.pickle").read_bytes()))
        for source in tables:
            for each in (source, pickle.loads(pickle.dumps(source))):
                assert len(each) == 6
                np.testing.assert_equal(read(each), {"data": X[ROWS], "softmax_label": Y[ROWS]})
        images = np.stack([picture(row).transpose(2, 0, 1) for row in ROWS])
        for source in (records, listed):
            np.testing.assert_equal(read(source), {"data": images, "softmax_label": ROWS})
