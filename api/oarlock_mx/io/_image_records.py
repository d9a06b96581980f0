"""Batches of augmented images from a record file."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.data.augmentation import Augmentation
from oarlock_engine.data.generators import Generators
from oarlock_engine.data.images import RecordedImages, label_shape
from oarlock_engine.data.options import parse, require
from oarlock_engine.data.pixels import saturated
from oarlock_engine.support.errors import refusal
from oarlock_mx.io._files import Rows
from oarlock_mx.io._records import RECORD_HINTS, RecordIter, RecordOptions

_THREADS_IF_ONLY_DECODED = 4
"""For small images that are not resampled, of whose time Python has about a fifth."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(RecordOptions, Augmentation):
    label_width: int = 1
    aug_seq: str = "aug_default"

    def __post_init__(self) -> None:
        RecordOptions.__post_init__(self)
        Augmentation.__post_init__(self)
        require(self.label_width > 0, "label_width must be from 1 up")
        if self.aug_seq != "aug_default":
            raise ValueError(refusal(f"aug_seq={self.aug_seq!r}"))


class ImageRecordIter(RecordIter):
    """RGB images of `data_shape` from `path_imgrec`, decoded and augmented in threads. docs/data.md has the options."""

    def __init__(self, **kwargs: Any) -> None:
        self._options = options = parse(type(self).__name__, _Options, kwargs, RECORD_HINTS)
        records = RecordedImages(options.path_imgrec, options.path_imgidx, options.path_imglist, may_scan=True)
        super().__init__(options, records, label_shape(options.label_width), records.label_dtype.type)
        self._mean = self._mean_image() if options.mean_img else options.mean
        if not options.resamples:
            self._threads_for_small_images = _THREADS_IF_ONLY_DECODED

    def _write_rows(self, numbers: np.ndarray, keys: np.ndarray, rows: Rows) -> None:
        options, samples, (out, labels, ids) = self._options, self._records.samples(numbers), rows
        labels[:], ids[:] = samples.labels_of_width(options.label_width), samples.ids
        images, lighting = samples.augmented(options, Generators.from_keys(keys))
        if out.dtype == np.float32:
            options.normalize(images, self._mean, lighting, out)
        # As in MXNet, bytes are left for the network to normalise, and signed bytes are only centred.
        elif out.dtype == np.uint8:
            out[...] = images.transpose(0, 3, 1, 2)
        elif out.dtype == np.int8:
            out[...] = saturated(images.transpose(0, 3, 1, 2) - np.rint(self._mean), out.dtype)
        else:
            values = np.empty(out.shape, np.float32)
            options.normalize(images, self._mean, lighting, values)
            out[...] = saturated(values, out.dtype)

    def _unnormalized(self, numbers: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._records.samples(numbers).augmented(self._options, Generators.from_keys(keys))[0]


class ImageRecordUInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "uint8"})


class ImageRecordInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "int8"})
