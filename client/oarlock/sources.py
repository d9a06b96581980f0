"""Data for `Client.submit` that stays in its files. Each worker reads only its rows, so every node must see them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.data import array_files, augmentation, images, options, tables
from oarlock_engine.data.files import PathName

__all__ = ["CSV", "ArrayFiles", "ImageFolder", "ImageRecords"]


@contextlib.contextmanager
def _needing_files() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{error.filename} does not exist on this machine. A source's files are not uploaded: "
            "every node must see them at the same path."
        ) from None


class _Images:
    def __init__(self, found: Any, data_name: str, label_name: str | None, augmenting: Mapping[str, Any]) -> None:
        self._images, self._data_name, self._label_name = found, data_name, label_name
        self._augmentation = options.parse(type(self).__name__, augmentation.Augmentation, augmenting)
        self._label_width = found.sample(0).label.size

    def __len__(self) -> int:
        return len(self._images)

    def read(self, indices: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self._read(indices, rng, as_bytes=False)

    def _read_for_gpu(self, indices: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        is_overridden = getattr(self.read, "__func__", None) is not _Images.read
        return self.read(indices, rng) if is_overridden else self._read(indices, rng, as_bytes=True)

    def _read(self, indices: np.ndarray, rng: np.random.Generator, as_bytes: bool) -> dict[str, Any]:
        with _needing_files():
            samples = self._images.samples(np.asarray(indices, np.int64))
        feeds = {self._data_name: images.decoded_batch(samples, self._augmentation, rng, as_bytes)}
        if self._label_name is not None:
            feeds[self._label_name] = samples.labels_of_width(self._label_width)
        return feeds


class ImageRecords(_Images):
    """The images and labels of a RecordIO file. `augmenting` are ImageRecordIter's options, such as `rand_crop`."""

    def __init__(
        self,
        path: PathName,
        data_shape: Sequence[int],
        *,
        index: PathName | None = None,
        data_name: str = "data",
        label_name: str | None = "softmax_label",
        **augmenting: Any,
    ) -> None:
        found = images.RecordedImages(path, index)
        super().__init__(found, data_name, label_name, {"data_shape": data_shape, **augmenting})


class ImageFolder(_Images):
    """A folder of images for each of the `classes` in `root`; or those that the `.lst` file `listing` names."""

    def __init__(
        self,
        root: PathName,
        data_shape: Sequence[int],
        *,
        listing: PathName | None = None,
        encoding: str | None = None,
        data_name: str = "data",
        label_name: str | None = "softmax_label",
        **augmenting: Any,
    ) -> None:
        found = images.ImageFolders(root, listing, encoding)
        self.classes: list[str] = found.classes
        super().__init__(found, data_name, label_name, {"data_shape": data_shape, **augmenting})


class ArrayFiles:
    """`.npy` files by input name; or an `.npz` file, with its arrays' names by input name if the two differ."""

    def __init__(self, npz: PathName | None = None, /, **inputs: PathName) -> None:
        if npz is None:
            self._files = {name: array_files.ArrayFile(path) for name, path in inputs.items()}
        else:
            members = inputs or {name: name for name in array_files.member_names(npz)}
            self._files = {name: array_files.ArrayFile(npz, str(member)) for name, member in members.items()}
        if len({file.shape[0] for file in self._files.values()}) != 1:
            counts = ", ".join(f"{name!r} has {file.shape[0]}" for name, file in self._files.items())
            raise ValueError(f"The arrays must all have the same number of rows, but {counts or 'there are none'}.")

    def __len__(self) -> int:
        return next(iter(self._files.values())).shape[0]

    def read(self, indices: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        with _needing_files():
            return {name: file.rows(indices) for name, file in self._files.items()}


class CSV:
    """Columns of numbers, each chosen by its name in the header or its position. `data` defaults to all but `label`."""

    def __init__(
        self,
        path: PathName,
        *,
        label: str | int | Sequence[str | int] | None = None,
        data: Sequence[str | int] | None = None,
        data_shape: Sequence[int] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        dtype: Any = "float32",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        labels = [] if label is None else [label] if isinstance(label, str | int) else list(label)
        named = [column for column in (*labels, *(data or ())) if isinstance(column, str)]
        self._table = tables.Table(path, header, named, encoding)
        self._labels, layout = self._table.positions(labels), self._table.layout
        taken = {*self._labels, *layout.row_numbers}
        rest = [column for column in range(layout.width) if column not in taken]
        if data is None and layout.may_be_numbered and 0 in rest:
            raise ValueError(
                f"{path}, line {layout.first_line}: column 1 may hold row numbers, since a heading has no name for it. "
                "Say which columns are data, as in data=[1, 2]."
            )
        self._data = rest if data is None else self._table.positions(data)
        self._data_shape = tuple(data_shape or [len(self._data)])
        if not self._data or np.prod(self._data_shape) != len(self._data):
            raise ValueError(f"{path} has {len(self._data)} column(s) of data, which do not fill {self._data_shape}.")
        self._data_name, self._label_name = data_name, label_name
        self._table.load(np.dtype(dtype), self._data, self._labels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_places" in vars(self._table):
            self._table.restore_released(state["_dtype"], self._data, self._labels)

    def __len__(self) -> int:
        return len(self._table)

    def read(self, indices: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        with _needing_files():
            data, labels = self._table.read(indices)
        feeds = {self._data_name: data.reshape(-1, *self._data_shape)}
        if self._labels:
            feeds[self._label_name] = labels.reshape(-1, *images.label_shape(len(self._labels)))
        return feeds
