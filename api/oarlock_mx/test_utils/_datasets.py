"""Fetching the files that examples train on. A file that is already there is never fetched again."""

import bz2
import gzip
import os
import shutil
import urllib.parse
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.support.atomic import replacing
from oarlock_mx import io
from oarlock_mx.base import MXNetError
from oarlock_mx.gluon import utils

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
_MNIST = {
    "train_data": "train-images-idx3-ubyte",
    "train_label": "train-labels-idx1-ubyte",
    "test_data": "t10k-images-idx3-ubyte",
    "test_label": "t10k-labels-idx1-ubyte",
}


def download(
    url: str, fname: str | None = None, dirname: str | None = None, overwrite: bool = False, retries: int = 5
) -> str:
    """Save `url` as `fname`, by default its own name, under `dirname`, and return the path."""
    if retries < 0:
        raise ValueError(f"retries cannot be negative, but it is {retries}.")
    name = fname or urllib.parse.urlsplit(url).path.rpartition("/")[2]
    if not name:
        raise ValueError(f"{url} does not end in a file name. Pass fname.")
    try:
        return utils.download(url, os.path.join(dirname or "", name), overwrite, retries=retries)
    except OSError as error:
        raise MXNetError(str(error)) from error


def _mnist_archive(name: str, dirname: str | None = None) -> str:
    repository = os.environ.get("MXNET_GLUON_REPO", _REPOSITORY).rstrip("/")
    return download(f"{repository}/gluon/dataset/mnist/{name}.gz", dirname=dirname)


def get_mnist() -> dict[str, Any]:
    """MNIST as NumPy arrays, the images scaled to [0, 1]. Its archives are kept in the current folder."""
    arrays: dict[str, Any] = {}
    for key, name in _MNIST.items():
        content = gzip.decompress(Path(_mnist_archive(name)).read_bytes())
        if key.endswith("label"):
            arrays[key] = np.frombuffer(content, np.int8, offset=8).copy()
        else:
            arrays[key] = np.frombuffer(content, np.uint8, offset=16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return arrays


def get_mnist_ubyte() -> None:
    """Put MNIST's four files in `data/`."""
    for name in _MNIST.values():
        if not Path("data", name).exists():
            with gzip.open(_mnist_archive(name, "data")) as source, replacing(Path("data", name)) as target:
                shutil.copyfileobj(source, target)


def get_mnist_iterator(batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0) -> tuple[Any, Any]:
    """Iterators over MNIST's training and test sets. Images are flat unless `input_shape` has three axes."""
    get_mnist_ubyte()
    options = {
        "batch_size": batch_size,
        "flat": len(input_shape) != 3,
        "num_parts": num_parts,
        "part_index": part_index,
    }
    train, test = (
        io.MNISTIter(image=f"data/{_MNIST[f'{part}_data']}", label=f"data/{_MNIST[f'{part}_label']}", **options)
        for part in ("train", "test")
    )
    return train, test


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Unpack the archive at `url` into `data_dir`, where it is kept as `data_origin_name`."""
    with zipfile.ZipFile(download(url, data_origin_name, data_dir)) as archive:
        archive.extractall(data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Unpack the file at `url` into `data_dir`, as `data_name`."""
    if not (path := Path(data_dir, data_name)).exists():
        archive = download(url, data_origin_name, data_dir)
        with bz2.open(archive) as source, replacing(path) as target:
            shutil.copyfileobj(source, target)
        os.remove(archive)


def get_mnist_pkl() -> None:
    """Put the pickled MNIST at `data/mnist.pkl.gz`."""
    download("http://deeplearning.net/data/mnist/mnist.pkl.gz", dirname="data")


def download_model(model_name: str, dst_dir: str = "./", meta_info: Any = None) -> tuple[str | None, int]:
    """The prefix and epoch for `load_checkpoint`. `meta_info` has each model's URLs, as "symbol" and "params"."""
    if meta_info is None:
        raise MXNetError(f"Oarlock has no list of published models. Give the URLs of {model_name!r} in meta_info.")
    if model_name not in meta_info:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    download(meta_info[model_name]["symbol"], f"{prefix}-symbol.json")
    download(meta_info[model_name]["params"], f"{prefix}-0000.params")
    return prefix, 0


def get_cifar10() -> None:
    """Put CIFAR-10's record files in `data/cifar/`."""
    if not all(Path("data/cifar", name).exists() for name in ("train.rec", "test.rec")):
        get_zip_data("data", "http://data.mxnet.io/mxnet/data/cifar10.zip", "cifar10.zip")


class DummyIter(io.DataIter):
    """Gives `real_iter`'s first batch for ever, to time a model without its data."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter = real_iter
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch = next(real_iter)

    def next(self) -> Any:
        return self.the_batch
