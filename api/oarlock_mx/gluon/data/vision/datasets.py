"""Datasets of a host image, in bytes of (height, width, channels), and its label. Nothing is downloaded."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.data.mnist import read_idx
from oarlock_engine.support.errors import FormatError
from oarlock_mx._calling import missing_attribute
from oarlock_mx._shape_mode import is_np_array, of_current_kind
from oarlock_mx.base import MXNetError, data_dir
from oarlock_mx.context import cpu
from oarlock_mx.gluon.data.dataset import Dataset, RecordFileDataset
from oarlock_mx.image import imdecode, imread
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.recordio import unpack

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

Transform = Callable[[NDArray, Any], Any] | None
_EXTENSIONS = (".jpg", ".jpeg", ".png")


def _sample(image: NDArray, label: Any, transform: Transform) -> Any:
    return (image, label) if transform is None else transform(image, label)


class _Published(Dataset):
    """Read whole from `root`, which is by default where MXNet downloads it to."""

    _folder: str

    def __init__(self, root: PathName | None = None, train: bool = True, transform: Transform = None) -> None:
        self._root = Path(root or Path(data_dir(), "datasets", self._folder)).expanduser()
        images, labels = self._read(train)
        self._data = of_current_kind(array(images, cpu(), np.uint8))
        self._label = array(labels, cpu(), np.int32).as_np_ndarray() if is_np_array() else labels.astype(np.int32)
        self._transform = transform

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._data[idx], self._label[idx], self._transform)

    def __len__(self) -> int:
        return len(self._label)

    def _read(self, train: bool) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _file(self, *names: str) -> Path:
        """The first of them that is there."""
        for name in names:
            if (self._root / name).is_file():
                return self._root / name
        raise MXNetError(
            f"{self._root / names[0]} is missing, and Oarlock does not download {type(self).__name__}. "
            "Put its files there, or pass their folder as root."
        )


class MNIST(_Published):
    _folder = "mnist"

    def _read(self, train: bool) -> tuple[np.ndarray, np.ndarray]:
        part = "train" if train else "t10k"
        images, labels = (
            read_idx(self._file(f"{name}.gz", name), rank)
            for name, rank in ((f"{part}-images-idx3-ubyte", 3), (f"{part}-labels-idx1-ubyte", 1))
        )
        if len(images) != len(labels):
            raise FormatError(f"{self._root} has {len(images)} {part} images, but {len(labels)} labels.")
        return images[..., None], labels


class FashionMNIST(MNIST):
    _folder = "fashion-mnist"


class CIFAR10(_Published):
    """From the files of its binary version."""

    _folder = "cifar10"

    def _read(self, train: bool) -> tuple[np.ndarray, np.ndarray]:
        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if train else ["test_batch.bin"]
        images, labels = _read_cifar(list(map(self._file, names)), 1)
        return images, labels[:, 0]


class CIFAR100(_Published):
    """From the files of its binary version. There are 20 classes, or with `fine_label` 100."""

    _folder = "cifar100"

    def __init__(
        self, root: PathName | None = None, fine_label: bool = False, train: bool = True, transform: Transform = None
    ) -> None:
        self._fine_label = fine_label
        super().__init__(root, train, transform)

    def _read(self, train: bool) -> tuple[np.ndarray, np.ndarray]:
        images, labels = _read_cifar([self._file("train.bin" if train else "test.bin")], 2)
        return images, labels[:, 1 if self._fine_label else 0]


def _read_cifar(paths: list[Path], label_count: int) -> tuple[np.ndarray, np.ndarray]:
    width = label_count + 3 * 32 * 32
    for path in paths:
        if not (size := path.stat().st_size) or size % width:
            raise FormatError(f"{path} is truncated or damaged: it has {size} bytes, and each image takes {width}.")
    rows = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, width)
    return rows[:, label_count:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, :label_count]


class ImageRecordDataset(RecordFileDataset):
    """A `flag` of 0 gives grey images."""

    def __init__(self, filename: PathName, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        try:
            header, encoded = unpack(super().__getitem__(idx))
            image = imdecode(encoded, self._flag)
        except FormatError as error:
            raise FormatError(f"Image {self._record.keys[idx]} of {self.filename} is broken. {error}") from error
        return _sample(image, header.label, self._transform)


class ImageFolderDataset(Dataset):
    """`root` has a folder of JPEG and PNG files for each class in `synsets`. `items` has each path and its label."""

    def __init__(self, root: PathName, flag: int = 1, transform: Transform = None) -> None:
        self._flag, self._transform = flag, transform
        entries = sorted(Path(root).expanduser().iterdir())
        folders = [entry for entry in entries if entry.is_dir()]
        files = [(path, label) for label, folder in enumerate(folders) for path in sorted(folder.iterdir())]
        self.synsets = [folder.name for folder in folders]
        self.items = [(os.fspath(path), label) for path, label in files if path.suffix.lower() in _EXTENSIONS]
        if others := len(entries) - len(folders) + len(files) - len(self.items):
            warnings.warn(f"{others} item(s) of {root} are no JPEG or PNG in a class's folder.", stacklevel=2)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _sample(imread(path, self._flag), label, self._transform)

    def __len__(self) -> int:
        return len(self.items)


__getattr__ = missing_attribute(__name__)
