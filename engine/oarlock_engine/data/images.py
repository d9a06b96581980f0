"""Labelled images by number, from a record file or from folders."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data import codec
from oarlock_engine.data.augmentation import Augmentation
from oarlock_engine.data.files import PathName
from oarlock_engine.data.generators import Generators
from oarlock_engine.data.labels import listed_dtype
from oarlock_engine.data.lists import IMAGE_EXTENSIONS, read_list
from oarlock_engine.data.records import RecordFile, incomplete_index, read_index, unpack
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.support.errors import FormatError
from oarlock_engine.support.threads import share_of_cores

_LEAST_SHARE = 2**18
"""With less, the calls of Python that each share makes cost more than another thread gains."""


class Sample(NamedTuple):
    encoded: bytes
    label: np.ndarray
    id: int
    source: str
    """What an error calls it."""

    def label_of_width(self, width: int) -> np.ndarray:
        if self.label.size != width:
            raise _wrong_width(self.source, self.label, width)
        return self.label.reshape(label_shape(width))


class Samples(NamedTuple):
    encoded: Sequence[bytes]
    labels: np.ndarray | Sequence[np.ndarray]
    ids: np.ndarray | Sequence[int]
    source: Callable[[int], str]
    """What an error calls the one at a position."""

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Samples":
        encoded, labels, ids = ([sample[field] for sample in samples] for field in range(3))
        return cls(encoded, labels, ids, lambda position: samples[position].source)  # type: ignore[arg-type]

    def augmented(
        self, augmentation: Augmentation, rngs: Generators, out: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bytes of (images, height, width, channels), and each image's contrast and light."""
        channels, height, width = augmentation.data_shape
        out = np.empty((len(self.encoded), height, width, channels), np.uint8) if out is None else out
        return out, augmentation.augment(codec.decode_each(self.encoded, channels, self.source), rngs, self.source, out)

    def labels_of_width(self, width: int) -> np.ndarray:
        for position, label in enumerate(self.labels[:1] if isinstance(self.labels, np.ndarray) else self.labels):
            if label.size != width:
                raise _wrong_width(self.source(position), label, width)
        return np.reshape(self.labels, (-1, *label_shape(width)))


def _wrong_width(source: str, label: np.ndarray, width: int) -> FormatError:
    return FormatError(f"{source} has {label.size} label(s), but label_width is {width}.")


def decoded_batch(
    samples: Samples, augmentation: Augmentation, rng: np.random.Generator, as_bytes: bool
) -> np.ndarray | ByteImages:
    """Decoded in threads. Each image has a generator of its own, so their number and timing change nothing."""
    count, (channels, height, width) = len(samples.encoded), augmentation.data_shape
    seeds = rng.integers(2**63, size=count).tolist()
    batch: Any
    if as_bytes:
        batch = ByteImages(np.empty((count, height, width, channels), np.uint8), np.empty((count, channels, 4), "f"))
    else:
        batch = np.empty((count, channels, height, width), np.float32)

    def fill(rows: slice) -> None:
        own = samples._replace(encoded=samples.encoded[rows], source=lambda at: samples.source(rows.start + at))
        rngs = Generators.from_seeds(seeds[rows])
        images, lighting = own.augmented(augmentation, rngs, batch.pixels[rows] if as_bytes else None)
        if as_bytes:
            augmentation.settings(lighting, batch.settings[rows])
        else:
            augmentation.normalize(images, augmentation.mean, lighting, batch[rows])

    parts = decoding_shares(count, sum(map(len, samples.encoded)) + count * height * width, share_of_cores())
    with decoding_pool() as pool:
        list((pool.map if len(parts) > 1 else map)(fill, parts))
    return batch


def decoding_shares(count: int, size: float, threads: int) -> list[slice]:
    """A batch's rows, in a slice for each thread that is worth using. `size` counts its files' bytes and its pixels."""
    parts = max(1, min(threads, count, int(size) // _LEAST_SHARE))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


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
        source = self._source(number)
        try:
            header, encoded = unpack(record)
        except FormatError as error:
            raise FormatError(f"{source} is damaged. {error}") from None
        if self._listed is None:
            return Sample(encoded, np.array(header.label, np.float32, ndmin=1), header.id, source)
        if header.id not in self._listed:
            raise FormatError(f"{source} has the id {header.id}, which the list of labels lacks.")
        return Sample(encoded, self._listed[header.id].label, header.id, source)

    def samples(self, numbers: np.ndarray) -> Samples:
        following = numbers + 1
        ends = np.where(following < len(self), self._offsets.take(following, mode="clip"), self._file.size)
        items, listed = self._file.regular_items(self._offsets[numbers], ends), self._listed
        if items is None or (listed is not None and not listed.keys() >= set(items.ids.tolist())):
            # One by one, which also finds what is wrong and names it.
            return Samples.of([self.sample(number) for number in numbers.tolist()])
        labels = items.labels if listed is None else [listed[key].label for key in items.ids.tolist()]
        return Samples(items.payloads, labels, items.ids, lambda position: self._source(numbers[position]))

    def _source(self, number: int) -> str:
        return f"Record {number} (at offset {self._offsets[number]}) of {self._file.path}"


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

    def samples(self, numbers: np.ndarray) -> Samples:
        return Samples.of([self.sample(number) for number in numbers.tolist()])


def read_listed(root: PathName, name: str) -> bytes:
    """A list that was written on Windows has backslashes. Names on disk are UTF-8, whatever the locale."""
    name = os.fsdecode(name.encode(errors="surrogateescape"))
    path = Path(root, name)
    return (path if "\\" not in name or path.exists() else Path(root, name.replace("\\", "/"))).read_bytes()


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))
