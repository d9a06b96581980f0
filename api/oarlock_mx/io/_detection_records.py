"""Batches of augmented images and their boxes from a record file."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.data import codec
from oarlock_engine.data.boxes import LabelSurvey, read_annotation
from oarlock_engine.data.detection import DetectionAugmentation
from oarlock_engine.data.generators import Generators
from oarlock_engine.data.images import RecordedImages, Sample
from oarlock_engine.data.options import parse, require
from oarlock_engine.data.pixels import saturated
from oarlock_engine.support.errors import FormatError, refusal
from oarlock_mx.io._files import Rows
from oarlock_mx.io._records import RECORD_HINTS, RecordIter, RecordOptions

_PREFIX_WIDTH = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(RecordOptions, DetectionAugmentation):
    label_width: int = -1
    label_pad_width: int = 0
    label_pad_value: float = -1
    aug_seq: str = "det_aug_default"

    def __post_init__(self) -> None:
        RecordOptions.__post_init__(self)
        DetectionAugmentation.__post_init__(self)
        require(self.label_width > 0 or self.label_width == -1, "label_width must be from 1 up, or -1 for any")
        if self.aug_seq != "det_aug_default":
            raise ValueError(refusal(f"aug_seq={self.aug_seq!r}"))


class ImageDetRecordIter(RecordIter):
    """Images and boxes from `path_imgrec`, decoded and augmented in threads. docs/data.md has the options.

    A row of labels has the image's channels, height and width, the label's length, the label, and `label_pad_value`s.
    """

    def __init__(self, **kwargs: Any) -> None:
        self._options = options = parse(type(self).__name__, _Options, kwargs, RECORD_HINTS)
        records = RecordedImages(options.path_imgrec, options.path_imgidx, options.path_imglist, may_scan=True)
        super().__init__(options, records, (_PREFIX_WIDTH + self._room_for_labels(records),))
        self._mean = self._mean_image() if options.mean_img and not options.mean.any() else options.mean

    def _room_for_labels(self, records: RecordedImages) -> int:
        """All parts are surveyed, so that every copy of a script binds the same shapes."""
        options, survey = self._options, LabelSurvey()
        for sample in map(records.sample, range(len(records))):
            survey.add(sample.label, sample.source)
            if options.label_width > 0:
                sample.label_of_width(options.label_width)
            if 0 < options.label_pad_width < sample.label.size:
                raise FormatError(
                    f"{sample.source} has a label of {sample.label.size} values, but label_pad_width is "
                    f"{options.label_pad_width}. Raise it, or leave it out to fit the longest."
                )
        survey.warn()
        return max(options.label_pad_width, survey.longest_label)

    def _write_rows(self, numbers: np.ndarray, keys: np.ndarray, rows: Rows) -> None:
        (data, labels, ids), rngs = rows, Generators.from_keys(keys)
        for position, (sample, rng) in enumerate(zip(map(self._records.sample, numbers.tolist()), rngs)):
            labels[position], ids[position] = self._write_row(sample, rng, data[position]), sample.id

    def _write_row(self, sample: Sample, rng: np.random.Generator, out: np.ndarray) -> np.ndarray:
        """Puts the data in `out`, and gives the label."""
        options, (image, values) = self._options, self._augmented(sample, rng)
        label = np.full(self._label_shape, options.label_pad_value, np.float32)
        label[:_PREFIX_WIDTH] = image.shape[2], *image.shape[:2], values.size
        label[_PREFIX_WIDTH:][: values.size] = values
        floats = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        options.normalize(options.placed(image), self._mean, floats)
        if floats is not out:
            out[...] = saturated(floats, out.dtype)
        return label

    def _unnormalized(self, numbers: np.ndarray, keys: np.ndarray) -> np.ndarray:
        pairs = zip(map(self._records.sample, numbers.tolist()), Generators.from_keys(keys))
        return np.stack([self._options.placed(self._augmented(sample, rng)[0]) for sample, rng in pairs])

    def _augmented(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        header, objects = read_annotation(sample.label, sample.source)
        image = codec.decode(sample.encoded, self._options.data_shape[0], sample.source)
        image, objects = self._options.augmented(image, objects, rng)
        return image, np.concatenate([header, objects.ravel()])
