"""What the iterators over record files share: their order, and decoding ahead in threads."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from oarlock_engine.data.images import RecordedImages, Sample, generators
from oarlock_engine.data.options import require
from oarlock_engine.data.read_ahead import PendingRead, ReadAhead, ReaderPool
from oarlock_engine.formats.params import load_params, save_params
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.support.threads import share_of_cores, usable_cores
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataBatch, DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection

# The whole file is shuffled, so there are no chunks to size.
RECORD_HINTS = (*HINTS, "shuffle_chunk_size")
_BATCHES_AHEAD = 2
_SECONDS_FOR_A_BATCH = 600
# Such images spend most of their time in Python, so more threads would only pass the GIL around.
_SMALL_RECORD_BYTES, _SMALL_ROW_PIXELS = 4096, 64 * 64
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

    def _write_row(self, sample: Sample, rng: np.random.Generator, out: np.ndarray) -> np.ndarray:
        """Puts the data in `out`, and gives the label."""
        raise NotImplementedError

    def _unnormalized(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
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
        pixels = math.prod(options.data_shape[1:])
        if pixels <= _SMALL_ROW_PIXELS and self._records.bytes_per_record <= _SMALL_RECORD_BYTES:
            return 1
        return min(options.preprocess_threads or share_of_cores(), usable_cores(), self.batch_size)

    def _loaded(self, selections: Iterator[Selection]) -> Iterator[tuple[Selection, Rows]]:
        threads = self._thread_count()
        pool = ReaderPool(threads)
        starts = (self._start(selection, pool, threads) for selection in selections)
        try:
            for selection, rows, readings in ReadAhead(starts, _BATCHES_AHEAD):
                for reading in readings:
                    if not reading.wait(_SECONDS_FOR_A_BATCH):
                        path = self._settings.path_imgrec
                        raise MXNetError(f"A batch of {path} was not read in {_SECONDS_FOR_A_BATCH} s.")
                    reading.result()
                yield selection, rows
        finally:
            pool.close()

    def _start(
        self, selection: Selection, pool: ReaderPool, threads: int
    ) -> tuple[Selection, Rows, list[PendingRead[None]]]:
        options, size = self._settings, self.batch_size
        rows = (
            np.empty((size, *options.data_shape), options.dtype),
            np.empty((size, *self._label_shape), self._label_dtype),
            np.empty(size, np.uint64),
        )
        shares = (range(first, size, threads) for first in range(threads))
        return selection, rows, [pool.start(self._fill, rows, selection, share) for share in shares]

    def _fill(self, rows: Rows, selection: Selection, positions: range) -> None:
        data, labels, ids = rows
        epochs, numbers = selection.epochs[positions].tolist(), selection.rows[positions].tolist()
        for position, number, rng in zip(positions, numbers, self._generators(epochs, numbers)):
            sample = self._records.sample(number)
            labels[position], ids[position] = self._write_row(sample, rng, data[position]), sample.id

    def _generators(self, epochs: list[int], numbers: Iterable[int]) -> Iterator[np.random.Generator]:
        seed = self._settings.seed if self._settings.seed_aug is None else self._settings.seed_aug
        roots = {epoch: derive_key(seed, _AUGMENTATION, epoch) for epoch in set(epochs)}
        return generators(derive_key(roots[epoch], number) for epoch, number in zip(epochs, numbers))

    def _mean_image(self) -> np.ndarray:
        """From `mean_img`, which is first made from all the records if it does not exist."""
        options, count = self._settings, len(self._records)
        if not os.path.exists(options.mean_img):
            total = np.zeros(options.data_shape)
            for number, rng in enumerate(self._generators([0] * count, range(count))):
                total += self._unnormalized(self._records.sample(number), rng)
            save_params(options.mean_img, {"mean_img": (total / count).astype(np.float32)})
        contents = load_params(options.mean_img)
        arrays = list(contents.values()) if isinstance(contents, dict) else contents
        if (shapes := [array.shape for array in arrays]) != [options.data_shape]:
            raise MXNetError(f"{options.mean_img} must hold one array of {options.data_shape}, but has {shapes}.")
        return arrays[0].astype(np.float32)
