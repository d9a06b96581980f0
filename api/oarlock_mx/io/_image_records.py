"""Batches of augmented images from a record file."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.data.augmentation import Augmentation
from oarlock_engine.data.images import RecordedImages, Sample, label_shape
from oarlock_engine.data.options import parse, require
from oarlock_engine.data.pixels import saturated
from oarlock_engine.support.errors import refusal
from oarlock_mx.io._records import RECORD_HINTS, RecordIter, RecordOptions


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

    def _write_row(self, sample: Sample, rng: np.random.Generator, out: np.ndarray) -> np.ndarray:
        options = self._options
        label, image = sample.label_of_width(options.label_width), sample.augmented(options, rng)
        if out.dtype == np.float32:
            options.normalize(image, self._mean, rng, out)
        # As in MXNet, bytes are left for the network to normalise, and signed bytes are only centred.
        elif out.dtype == np.uint8:
            out[...] = image
        elif out.dtype == np.int8:
            out[...] = saturated(image - np.rint(self._mean), out.dtype)
        else:
            values = np.empty(out.shape, np.float32)
            options.normalize(image, self._mean, rng, values)
            out[...] = saturated(values, out.dtype)
        return label

    def _unnormalized(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        return sample.augmented(self._options, rng)


class ImageRecordUInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "uint8"})


class ImageRecordInt8Iter(ImageRecordIter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "int8"})
