"""Batches of augmented images from a record file."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from oarlock_engine.formats.params import load_params, save_params
from oarlock_engine.randomness import derive_key
from oarlock_mx._data.augmentation import Augmentation
from oarlock_mx._data.images import ImageRecords, label_shape
from oarlock_mx._data.options import parse, require
from oarlock_mx._data.pixels import saturated
from oarlock_mx._unsupported import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataBatch, DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection

_BATCHES_AHEAD = 2
_SECONDS_FOR_A_BATCH = 600
_ORDER, _AUGMENTATION = 1, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(FileOptions, Augmentation):
    path_imgrec: str
    path_imgidx: str = ""
    path_imglist: str = ""
    label_width: int = 1
    mean_img: str = ""
    shuffle: bool = False
    seed: int = 0
    seed_aug: int | None = None
    shuffle_chunk_seed: int = 0
    preprocess_threads: int = 4
    aug_seq: str = "aug_default"

    def __post_init__(self) -> None:
        FileOptions.__post_init__(self)
        Augmentation.__post_init__(self)
        require(self.label_width > 0, "label_width must be from 1 up")
        require(self.preprocess_threads > 0, "preprocess_threads must be from 1 up")
        if self.aug_seq != "aug_default":
            raise ValueError(refusal(f"aug_seq={self.aug_seq!r}"))


class ImageRecordIter(MXDataIter):
    """RGB images of `data_shape` from `path_imgrec`, decoded and augmented in threads. docs/data.md has the options.

    What is done to an image depends only on the seed, the pass and the record's number.
    """

    def __init__(self, **kwargs: Any) -> None:
        # The whole file is shuffled, so there are no chunks to size.
        self._options = options = parse(type(self).__name__, _Options, kwargs, (*HINTS, "shuffle_chunk_size"))
        self._records = ImageRecords(options.path_imgrec, options.path_imgidx, options.path_imglist)
        self._rows = options.own_rows(len(self._records))
        self._pid = os.getpid()
        size = options.batch_size
        data = DataDesc(options.data_name, (size, *options.data_shape), options.dtype.type)
        super().__init__(options, data, DataDesc(options.label_name, (size, *label_shape(options.label_width))))
        self._mean = self._mean_image() if options.mean_img else options.mean

    def _order(self, epoch: int) -> np.ndarray:
        options = self._options
        if not options.shuffle:
            return self._rows
        key = derive_key(options.seed, _ORDER, options.shuffle_chunk_seed, epoch)
        return np.random.RandomState(divmod(key, 2**32)).permutation(self._rows)

    def _following(self) -> DataBatch | None:
        if self._pid != os.getpid():
            # A fork has none of the threads that were decoding.
            self._pid, self._batches = os.getpid(), None
        return super()._following()

    def _loaded(self, selections: Iterator[Selection]) -> Iterator[tuple[Selection, Rows]]:
        threads = min(self._options.preprocess_threads, os.cpu_count() or 1, self.batch_size)
        pool = ThreadPoolExecutor(threads, "oarlock-decode")
        started = (self._start(selection, pool, threads) for selection in selections)
        try:
            ahead = collections.deque(itertools.islice(started, _BATCHES_AHEAD))
            while ahead:
                selection, rows, tasks = ahead.popleft()
                ahead.extend(itertools.islice(started, 1))
                for task in tasks:
                    try:
                        task.result(_SECONDS_FOR_A_BATCH)
                    except TimeoutError:
                        path = self._options.path_imgrec
                        raise MXNetError(f"A batch of {path} was not read in {_SECONDS_FOR_A_BATCH} s.") from None
                yield selection, rows
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _start(
        self, selection: Selection, pool: ThreadPoolExecutor, threads: int
    ) -> tuple[Selection, Rows, list[Future[None]]]:
        options, size = self._options, self.batch_size
        rows = (
            np.empty((size, *options.data_shape), options.dtype),
            np.empty((size, *label_shape(options.label_width)), np.float32),
            np.empty(size, np.uint64),
        )
        shares = (range(first, size, threads) for first in range(threads))
        return selection, rows, [pool.submit(self._fill, rows, selection, share) for share in shares]

    def _fill(self, rows: Rows, selection: Selection, positions: range) -> None:
        options, (data, labels, ids) = self._options, rows
        for position in positions:
            number = int(selection.rows[position])
            sample, rng = self._records.sample(number), self._generator(int(selection.epochs[position]), number)
            labels[position], ids[position] = sample.label_of_width(options.label_width), sample.id
            image = sample.augmented(options, rng)
            # As in MXNet, bytes are left for the network to normalise, and signed bytes are only centred.
            if data.dtype == np.int8:
                image = image - np.rint(self._mean)
            elif data.dtype != np.uint8:
                image = options.normalized(image, self._mean, rng)
            data[position] = saturated(image, data.dtype)

    def _generator(self, epoch: int, number: int) -> np.random.Generator:
        seed = self._options.seed if self._options.seed_aug is None else self._options.seed_aug
        return np.random.default_rng(derive_key(seed, _AUGMENTATION, epoch, number))

    def _mean_image(self) -> np.ndarray:
        """From `mean_img`, which is first made from all the records if it does not exist."""
        options, count = self._options, len(self._records)
        if not os.path.exists(options.mean_img):
            total = np.zeros(options.data_shape)
            for number in range(count):
                total += self._records.sample(number).augmented(options, self._generator(0, number))
            save_params(options.mean_img, {"mean_img": (total / count).astype(np.float32)})
        contents = load_params(options.mean_img)
        arrays = list(contents.values()) if isinstance(contents, dict) else contents
        if (shapes := [array.shape for array in arrays]) != [options.data_shape]:
            raise MXNetError(f"{options.mean_img} must hold one array of {options.data_shape}, but has {shapes}.")
        return arrays[0].astype(np.float32)


class ImageRecordUInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "uint8"})


class ImageRecordInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "int8"})
