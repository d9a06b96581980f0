"""Batches from MNIST's files."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.data.mnist import read_idx
from oarlock_engine.data.options import parse
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(FileOptions):
    image: str = "./train-images-idx3-ubyte"
    label: str = "./train-labels-idx1-ubyte"
    batch_size: int = 128
    shuffle: bool = True
    flat: bool = False
    seed: int = 0


class MNISTIter(MXDataIter):
    """Pixels divided by 256. The rows are shuffled once, and those that do not fill a last batch are left out."""

    def __init__(self, **kwargs: Any) -> None:
        # Programs often state the shape, which the file and `flat` decide.
        options = parse("MNISTIter", _Options, kwargs, (*HINTS, "input_shape", "data_shape"))
        images, self._labels = read_idx(options.image, 3), read_idx(options.label, 1)
        count, size = len(images), options.batch_size
        if count != len(self._labels):
            raise MXNetError(f"{options.image} has {count} images, but {options.label} has {len(self._labels)} labels.")
        rows = np.arange(*(count * part // options.num_parts for part in (options.part_index, options.part_index + 1)))
        if len(rows) < size:
            raise MXNetError(f"MNISTIter has {len(rows)} images of {options.image}, too few for a batch of {size}.")
        if options.shuffle:
            np.random.RandomState(options.seed % 2**32).shuffle(rows)
        self._rows, self._dtype = rows[: len(rows) - len(rows) % size], options.dtype
        self._images = images.reshape(count, -1) if options.flat else images[:, None]
        data = DataDesc(options.data_name, (size, *self._images.shape[1:]), self._dtype.type)
        super().__init__(options, data, DataDesc(options.label_name, (size,), self._dtype.type))

    def _order(self, epoch: int) -> np.ndarray:
        return self._rows

    def _read(self, selection: Selection) -> Rows:
        data, label = self._images[selection.rows] / np.float32(256), self._labels[selection.rows]
        return data.astype(self._dtype, copy=False), label.astype(self._dtype), selection.rows.astype(np.uint64)
