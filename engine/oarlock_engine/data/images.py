"""Labelled images by number, from a record file or from folders."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data import codec
from oarlock_engine.data.augmentation import Augmentation
from oarlock_engine.data.files import PathName
from oarlock_engine.data.labels import listed_dtype
from oarlock_engine.data.lists import IMAGE_EXTENSIONS, read_list
from oarlock_engine.data.records import RecordFile, incomplete_index, read_index, unpack
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.support.errors import FormatError
from oarlock_engine.support.threads import share_of_cores


class Sample(NamedTuple):
    encoded: bytes
    label: np.ndarray
    id: int
    source: str
    """What an error calls it."""

    def augmented(self, augmentation: Augmentation, rng: np.random.Generator) -> np.ndarray:
        image = codec.decode(self.encoded, augmentation.data_shape[0], self.source)
        try:
            return augmentation.augmented(image, rng)
        except ValueError as error:
            raise FormatError(f"{self.source}: {error}") from error

    def label_of_width(self, width: int) -> np.ndarray:
        if self.label.size != width:
            raise FormatError(f"{self.source} has {self.label.size} label(s), but label_width is {width}.")
        return self.label.reshape(label_shape(width))


def decoded_batch(
    samples: list[Sample], augmentation: Augmentation, rng: np.random.Generator, as_bytes: bool
) -> np.ndarray | ByteImages:
    """Decoded in threads. Each image has a generator of its own, so their timing changes nothing."""
    count, (channels, height, width) = len(samples), augmentation.data_shape
    batch: Any
    if as_bytes:
        batch = ByteImages(np.empty((count, height, width, channels), np.uint8), np.empty((count, channels, 4), "f"))
    else:
        batch = np.empty((count, channels, height, width), np.float32)

    def fill(position: int, seed: int) -> None:
        own = np.random.default_rng(seed)
        image = samples[position].augmented(augmentation, own)
        if as_bytes:
            copy_pixels(image.transpose(1, 2, 0), batch.pixels[position])
            augmentation.settings(own, batch.settings[position])
        else:
            augmentation.normalize(image, augmentation.mean, own, batch[position])

    with decoding_pool() as pool:
        list(pool.map(fill, range(count), rng.integers(2**63, size=count).tolist()))
    return batch


def copy_pixels(image: np.ndarray, out: np.ndarray) -> None:
    """NumPy would copy a mirrored image three bytes at a time, and takes seven times as long so."""
    if image.strides[1] > 0:
        out[...] = image
        return
    for channel in range(image.shape[2]):
        out[..., channel] = image[..., channel]


def generators(keys: Iterable[int]) -> Iterator[np.random.Generator]:
    """One generator, restarted from each well-mixed key in turn. Making a new one takes as long as a small image."""
    rng = np.random.default_rng(0)
    bits = rng.bit_generator
    state = dict(bits.state)
    for key in keys:
        state["state"]["state"] = key << 64 | key
        bits.state = state
        yield rng


def decoding_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(share_of_cores(), "oarlock-decode")


def label_shape(width: int) -> tuple[int, ...]:
    return () if width == 1 else (width,)


class RecordedImages:
    """All the records, in the file's order. A list's labels replace the records' own, by id.

    An index only spares a scan of the file. One that lacks records is an error, unless `may_scan`.
    """

    _index: PathName | None = None

    def __init__(
        self, path: PathName, index: PathName | None = None, labels: PathName | None = None, *, may_scan: bool = False
    ) -> None:
        self._file = RecordFile(path)
        if index:
            self._offsets = np.unique(np.array([offset for _, offset in read_index(index, str)], np.int64))
            if self._file.is_covered_by(self._offsets):
                self._index = index
            elif not may_scan:
                raise incomplete_index(self._file, index)
        if self._index is None:
            self._offsets = self._file.offsets()
        if not len(self._offsets):
            raise FormatError(f"{os.fspath(path)} has no records.")
        self._listed = read_list(labels, needs_paths=False) if labels else None

    @property
    def label_dtype(self) -> np.dtype:
        return listed_dtype([entry.label for entry in (self._listed or {}).values()], np.float32)

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def bytes_per_record(self) -> float:
        return self._file.size / len(self)

    def sample(self, number: int) -> Sample:
        offset = int(self._offsets[number])
        record, end = self._file.record_at(offset)
        if self._index and number + 1 < len(self) and end != self._offsets[number + 1]:
            raise incomplete_index(self._file, self._index)
        source = f"Record {number} (at offset {offset}) of {self._file.path}"
        try:
            header, encoded = unpack(record)
        except FormatError as error:
            raise FormatError(f"{source} is damaged. {error}") from None
        if self._listed is None:
            return Sample(encoded, np.array(header.label, ndmin=1), header.id, source)
        if header.id not in self._listed:
            raise FormatError(f"{source} has the id {header.id}, which the list of labels lacks.")
        return Sample(encoded, self._listed[header.id].label, header.id, source)


class ImageFolders:
    """A folder for each class, numbered in the order of their names; or the files of a `.lst`, below `root`."""

    def __init__(self, root: PathName, listing: PathName | None = None, encoding: str | None = None) -> None:
        self._root = Path(root).absolute()
        self.classes: list[str] = []
        if listing:
            entries = read_list(listing, encoding).values()
            dtype = listed_dtype([entry.label for entry in entries], np.float32)
            self._entries = [(entry.path, entry.label.astype(dtype)) for entry in entries]
            return
        self.classes = sorted(item.name for item in self._root.iterdir() if item.is_dir() and _is_shown(item.name))
        self._entries = []
        for number, name in enumerate(self.classes):
            label = np.array([number])
            paths = (path.relative_to(self._root) for path in sorted((self._root / name).rglob("*")))
            self._entries += [
                (str(path), label)
                for path in paths
                if path.suffix.lower() in IMAGE_EXTENSIONS and all(map(_is_shown, path.parts))
            ]
        if not self._entries:
            raise FormatError(f"{self._root} has no images. It needs a folder of them for each class.")

    def __len__(self) -> int:
        return len(self._entries)

    def sample(self, number: int) -> Sample:
        name, label = self._entries[number]
        return Sample(read_listed(self._root, name), label, number, str(self._root / name))


def read_listed(root: PathName, name: str) -> bytes:
    """A list that was written on Windows has backslashes. Names on disk are UTF-8, whatever the locale."""
    name = os.fsdecode(name.encode(errors="surrogateescape"))
    path = Path(root, name)
    return (path if "\\" not in name or path.exists() else Path(root, name.replace("\\", "/"))).read_bytes()


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))
