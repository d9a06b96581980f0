"""What the iterators over record files share: their order, and decoding ahead in threads."""

import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_engine.data.images import RecordedImages, decoding_shares
from oarlock_engine.data.options import require
from oarlock_engine.data.read_ahead import PendingRead, ReadAhead, ReaderPool
from oarlock_engine.formats.params import load_params, save_params
from oarlock_engine.ir.keys import derive_key, derive_keys
from oarlock_engine.support.threads import share_of_cores, usable_cores
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataBatch, DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection

# The whole file is shuffled, so there are no chunks to size.
RECORD_HINTS = (*HINTS, "shuffle_chunk_size")
_BATCHES_AHEAD = 2
"""Or for each thread, if batches are so small that each takes whole ones."""
_SECONDS_FOR_A_BATCH = 600
_SMALL_RECORD_BYTES, _SMALL_ROW_PIXELS = 4096, 64 * 64
_ROWS_AT_A_TIME_FOR_THE_MEAN = 64
_ORDER, _AUGMENTATION = 1, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordOptions(FileOptions):
    path_imgrec: str
    data_shape: tuple[int, ...]
    path_imgidx: str = ""
    path_imglist: str = ""
    mean_img: str = ""
    shuffle: bool = False
    seed: int = 0
    seed_aug: int | None = None
    shuffle_chunk_seed: int = 0
    preprocess_threads: int | None = None

    def __post_init__(self) -> None:
        FileOptions.__post_init__(self)
        require(self.preprocess_threads is None or self.preprocess_threads > 0, "preprocess_threads must be from 1 up")


class RecordIter(MXDataIter):
    """What is done to an image depends only on the seed, the pass and the record's number."""

    _threads_for_small_images = 1
    """Python has the GIL for much of their time, so more threads would only pass it around."""

    def __init__(
        self,
        options: RecordOptions,
        records: RecordedImages,
        label_shape: tuple[int, ...],
        label_dtype: Any = np.float32,
    ) -> None:
        self._settings, self._records, self._label_shape = options, records, label_shape
        self._rows = options.own_rows(len(records))
        self._pid, self._label_dtype = os.getpid(), label_dtype
        size = options.batch_size
        data = DataDesc(options.data_name, (size, *options.data_shape), options.dtype.type)
        super().__init__(options, data, DataDesc(options.label_name, (size, *label_shape), label_dtype))

    def _write_rows(self, numbers: np.ndarray, keys: np.ndarray, rows: Rows) -> None:
        """Fill `rows` from the records with these numbers, each of which has a key for its random steps."""
        raise NotImplementedError

    def _unnormalized(self, numbers: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Bytes of (images, height, width, channels)."""
        raise NotImplementedError

    def _order(self, epoch: int) -> np.ndarray:
        options = self._settings
        if not options.shuffle:
            return self._rows
        key = derive_key(options.seed, _ORDER, options.shuffle_chunk_seed, epoch)
        return np.random.RandomState(divmod(key, 2**32)).permutation(self._rows)

    def _following(self) -> DataBatch | None:
        if self._pid != os.getpid():
            # A fork has none of the threads that were decoding.
            self._pid, self._batches = os.getpid(), None
        return super()._following()

    def _thread_count(self) -> int:
        options = self._settings
        threads = min(options.preprocess_threads or share_of_cores(), usable_cores())
        pixels = math.prod(options.data_shape[1:])
        is_small = pixels <= _SMALL_ROW_PIXELS and self._records.bytes_per_record <= _SMALL_RECORD_BYTES
        return min(threads, self._threads_for_small_images) if is_small else threads

    def _loaded(self, selections: Iterator[Selection]) -> Iterator[tuple[Selection, Rows]]:
        threads, row = self._thread_count(), self._records.bytes_per_record + math.prod(self._settings.data_shape[1:])
        pool, shares = ReaderPool(threads), decoding_shares(self.batch_size, self.batch_size * row, threads)
        starts = (self._start(selection, pool, shares) for selection in selections)
        try:
            for selection, rows, readings in ReadAhead(starts, _BATCHES_AHEAD * threads // len(shares)):
                for reading in readings:
                    if not reading.wait(_SECONDS_FOR_A_BATCH):
                        path = self._settings.path_imgrec
                        raise MXNetError(f"A batch of {path} was not read in {_SECONDS_FOR_A_BATCH} s.")
                    reading.result()
                yield selection, rows
        finally:
            pool.close()

    def _start(
        self, selection: Selection, pool: ReaderPool, shares: list[slice]
    ) -> tuple[Selection, Rows, list[PendingRead[None]]]:
        options, size = self._settings, self.batch_size
        rows = (
            np.empty((size, *options.data_shape), options.dtype),
            np.empty((size, *self._label_shape), self._label_dtype),
            np.empty(size, np.uint64),
        )
        return selection, rows, [pool.start(self._fill, rows, selection, share) for share in shares]

    def _fill(self, rows: Rows, selection: Selection, share: slice) -> None:
        (data, labels, ids), numbers = rows, selection.rows[share]
        keys = self._keys(selection.epochs[share], numbers)
        self._write_rows(numbers, keys, (data[share], labels[share], ids[share]))

    def _keys(self, epochs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        seed = self._settings.seed if self._settings.seed_aug is None else self._settings.seed_aug
        first, last = epochs[[0, -1]].tolist()
        roots = np.array([derive_key(seed, _AUGMENTATION, epoch) for epoch in range(first, last + 1)], np.uint64)
        return derive_keys(roots[epochs - first], numbers)

    def _mean_image(self) -> np.ndarray:
        """From `mean_img`, which is first made from all the records if it does not exist."""
        options, count = self._settings, len(self._records)
        if not os.path.exists(options.mean_img):
            total = np.zeros(options.data_shape)
            for first in range(0, count, _ROWS_AT_A_TIME_FOR_THE_MEAN):
                numbers = np.arange(first, min(first + _ROWS_AT_A_TIME_FOR_THE_MEAN, count))
                images = self._unnormalized(numbers, self._keys(np.zeros_like(numbers), numbers))
                total += images.sum(axis=0).transpose(2, 0, 1)
            save_params(options.mean_img, {"mean_img": (total / count).astype(np.float32)})
        contents = load_params(options.mean_img)
        arrays = list(contents.values()) if isinstance(contents, dict) else contents
        if (shapes := [array.shape for array in arrays]) != [options.data_shape]:
            raise MXNetError(f"{options.mean_img} must hold one array of {options.data_shape}, but has {shapes}.")
        return arrays[0].astype(np.float32)
