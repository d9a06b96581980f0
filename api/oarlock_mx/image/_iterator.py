"""Batches of images that go through a list of augmenters."""

import os
import random
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.data.images import RecordedImages, decoding_pool, label_shape, read_listed
from oarlock_engine.data.labels import listed_dtype, require_exact
from oarlock_engine.data.lists import ListEntry, read_list
from oarlock_engine.support.errors import FormatError
from oarlock_mx._shape_mode import of_current_kind
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.image._augmenters import CreateAugmenter
from oarlock_mx.image._functions import imdecode
from oarlock_mx.io._base import BatchHolder, CarryingRows, DataBatch, DataDesc
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.recordio import MXIndexedRecordIO, unpack


class Item(NamedTuple):
    label: Any
    encoded: bytes
    source: str


class ImageIter(CarryingRows, BatchHolder):
    """Images from `path_imgrec`, or those below `path_root` in `path_imglist` or `imglist` ([label..., path] each).

    They are decoded in threads and then augmented in order, by `aug_list` or by `CreateAugmenter(**kwargs)`.
    `random.seed` decides the shuffled order. `dtype` is that of the labels in a list, and `encoding` that of its
    file. Batches are float32, except for whole labels that it would round.
    """

    _default_augmenters: Any = staticmethod(CreateAugmenter)

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathName | None = None,
        path_imglist: PathName | None = None,
        path_root: PathName | None = None,
        path_imgidx: PathName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        *,
        encoding: str | None = None,
        **kwargs: Any,
    ) -> None:
        if min(batch_size, label_width) < 1 or not 0 <= part_index < num_parts:
            raise ValueError("batch_size and label_width must be from 1 up, and part_index from 0 to below num_parts.")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"There is no last_batch_handle {last_batch_handle!r}; use pad, discard or roll_over.")
        if not (path_imgrec or path_imglist or imglist):
            raise ValueError(f"{type(self).__name__} needs path_imgrec, path_imglist or imglist.")
        if aug_list is not None and kwargs:
            warnings.warn(f"aug_list is given, so {type(self).__name__} ignores {', '.join(kwargs)}.", stacklevel=2)
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.path_root = tuple(data_shape), label_width, path_root
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.auglist: Sequence[Any] = self._default_augmenters(data_shape, **kwargs) if aug_list is None else aug_list
        listed = read_list(path_imglist, encoding, needs_paths=not path_imgrec) if path_imglist else _entries(imglist)
        self.imglist = _with_dtype(listed, dtype, str(path_imglist or "imglist"))
        label_dtype = listed_dtype([entry.label for entry in self.imglist.values()], np.float32).type
        self.provide_label = [DataDesc(label_name, (batch_size, *label_shape(label_width)), label_dtype)]
        self.imgrec = MXIndexedRecordIO(path_imgidx, path_imgrec, "r") if path_imgrec and path_imgidx else None
        if self.imgrec and not self.imglist:
            self.imgrec._require_whole_index()
        self._unindexed = RecordedImages(path_imgrec, None, path_imglist) if path_imgrec and not path_imgidx else None
        self._origin = path_imgrec or path_imglist or "imglist"
        keys = list(self.imglist) or (self.imgrec.keys if self.imgrec else [])
        if self._unindexed:
            keys = list(range(len(self._unindexed)))
        self._keys, self.num_image = keys, len(keys) // num_parts
        if not self.num_image:
            raise MXNetError(f"{self._origin} has {len(keys)} image(s), too few for {num_parts} part(s).")
        self.seq = keys[part_index * self.num_image :][: self.num_image]
        self.cur = 0
        self._rolled_over: list[Item] = []
        self.hard_reset()

    def reset(self) -> None:
        if not self._begin_pass(self.cur > 0):
            self._rolled_over = []
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0

    def hard_reset(self) -> None:
        """As `reset`, but nothing rolls over."""
        self._rolled_over = []
        self.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image."""
        if self.cur >= len(self.seq):
            raise StopIteration
        self.cur += 1
        return self._sample(self.seq[self.cur - 1])

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise ValueError(f"data_shape must be (channels, height, width) with 1 or 3 channels, not {data_shape}.")

    def check_valid_image(self, data: Any) -> None:
        if not data[0].shape:
            raise MXNetError("The image is empty.")

    def read_image(self, fname: str) -> bytes:
        return read_listed(self.path_root or "", fname)

    def imdecode(self, s: bytes) -> NDArray:
        return imdecode(s, int(self.data_shape[0] == 3))

    def augmentation_transform(self, data: NDArray) -> NDArray:
        for step in self.auglist:
            data = step(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        return datum.transpose((2, 0, 1))

    def _sample(self, key: Any) -> tuple[Any, bytes]:
        if self._unindexed:
            sample = self._unindexed.sample(key)
            return sample.label if sample.label.size > 1 else sample.label.item(), sample.encoded
        if self.imgrec is None:
            return self.imglist[key].label, self.read_image(self.imglist[key].path)
        try:
            header, encoded = unpack(self.imgrec.read_idx(key))
        except FormatError as error:
            raise FormatError(f"{self._source(key)} is damaged. {error}") from None
        return self.imglist[key].label if self.imglist else header.label, encoded

    def _label_of(self, key: Any) -> Any:
        return self.imglist[key].label if self.imglist and not self._unindexed else self._sample(key)[0]

    def _source(self, key: Any) -> str:
        name = f" ({self.imglist[key].path})" if key in self.imglist and not self._unindexed else ""
        return f"Image {key}{name} of {self._origin}"

    def _following(self) -> DataBatch | None:
        items, self._rolled_over = self._rolled_over, []
        items += self._take(self.batch_size - len(items))
        pad = self.batch_size - len(items)
        pads = self.last_batch_handle == "pad" or (self.last_batch_handle == "roll_over" and self._pass_is_whole)
        if pad and not (pads and items):
            self._rolled_over = items if self.last_batch_handle == "roll_over" else []
            return None
        if pad:
            end, self.cur = self.cur, 0
            filler = self._take(pad) or items
            items, self.cur = items + (filler * pad)[:pad], end
        data = np.empty(self.provide_data[0][1], np.float32)
        labels = np.empty(self.provide_label[0][1], getattr(self.provide_label[0], "dtype", np.float32))
        with cpu():
            for position, (item, image) in enumerate(zip(items, self._decoded(items))):
                data[position], label = self._row(item, image)
                # A subclass's next_sample may give any label.
                if not self.imglist:
                    require_exact(label, labels.dtype, item.source, "Give provide_label a wider dtype")
                labels[position] = label
        return DataBatch([of_current_kind(NDArray(data, cpu()))], [of_current_kind(NDArray(labels, cpu()))], pad)

    def _take(self, count: int) -> list[Item]:
        items = []
        for _ in range(count):
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                break
            key = self.seq[self.cur - 1] if 0 < self.cur <= len(self.seq) else None
            items.append(Item(label, encoded, self._source(key)))
        return items

    def _decoded(self, items: list[Item]) -> list[NDArray]:
        def decode(item: Item) -> NDArray:
            try:
                return self.imdecode(item.encoded)
            except FormatError as error:
                raise FormatError(f"{item.source} is broken. {error}") from error

        # A subclass's decoder may not be safe in threads.
        if type(self).imdecode is not ImageIter.imdecode:
            return list(map(decode, items))
        with decoding_pool() as pool:
            return list(pool.map(decode, items))

    def _row(self, item: Item, image: NDArray) -> tuple[np.ndarray, np.ndarray]:
        self.check_valid_image([image])
        row = self._data_row(item, self.augmentation_transform(image))
        label = np.asarray(item.label.asnumpy() if isinstance(item.label, NDArray) else item.label)
        if label.size != self.label_width:
            raise FormatError(f"{item.source} has {label.size} label(s), but label_width is {self.label_width}.")
        return row, label.reshape(label_shape(self.label_width))

    def _data_row(self, item: Item, augmented: NDArray) -> np.ndarray:
        row = self.postprocess_data(augmented)
        if row.shape != self.data_shape:
            raise MXNetError(
                f"{item.source} has shape {row.shape} once augmented, but data_shape is {self.data_shape}."
            )
        return row.asnumpy()


def _entries(given: Sequence[Sequence[Any]] | None) -> dict[int, ListEntry]:
    return {key: ListEntry(np.ravel(entry[:-1]), os.fspath(entry[-1])) for key, entry in enumerate(given or (), 1)}


def _with_dtype(entries: dict[int, ListEntry], dtype: Any, source: str) -> dict[Any, ListEntry]:
    if labels := [entry.label for entry in entries.values()]:
        dtype = listed_dtype(labels, dtype)
        if dtype.kind != "f":
            require_exact(np.concatenate(labels), dtype, source, "Choose a wider dtype")
    return {key: entry._replace(label=entry.label.astype(dtype)) for key, entry in entries.items()}
