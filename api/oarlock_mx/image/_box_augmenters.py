"""Augmenters for detection: callables from an image and its objects to the same. They draw from `random`."""

import math
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.data import boxes, pixels
from oarlock_mx.image._augmenters import Augmenter, CreateAugmenter, DescribedStep, ForceResizeAug, ResizeAug
from oarlock_mx.image._functions import beside, on_host
from oarlock_mx.ndarray.ndarray import NDArray

Scene = tuple[NDArray, np.ndarray]
"""An image, and for each object a row of its class, its edges from 0 to 1, and anything more."""


class DetAugmenter(DescribedStep):
    """A subclass defines `__call__`, and passes here the settings that `dumps` is to show."""

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class DetBorrowAug(DetAugmenter):
    """An augmenter of images that moves no box."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"DetBorrowAug takes an Augmenter, not {type(augmenter).__name__}.")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of `aug_list`, or with `skip_prob` none."""

    def __init__(self, aug_list: DetAugmenter | Sequence[DetAugmenter], skip_prob: float = 0) -> None:
        super().__init__()
        self.aug_list = list(aug_list) if isinstance(aug_list, Sequence) else [aug_list]
        if strangers := [type(step).__name__ for step in self.aug_list if not isinstance(step, DetAugmenter)]:
            raise ValueError(f"{strangers[0]} is not a DetAugmenter. If it moves no box, wrap it in DetBorrowAug.")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.aug_list]]

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        return (src, label) if random.random() < self.skip_prob else random.choice(self.aug_list)(src, label)


class DetHorizontalFlipAug(DetAugmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        return (beside(src, on_host(src)[:, ::-1]), boxes.flipped(label)) if random.random() < self.p else (src, label)


class _Reframing(DetAugmenter):
    """Tries frames of a random shape. Their heights are uniform over those that give an area in the range."""

    aspect_ratio_range: Sequence[float]
    area_range: Sequence[float]
    max_attempts: int

    def __init__(self, **settings: Any) -> None:
        for name in ("aspect_ratio_range", "area_range"):
            given = settings[name]
            low, high = settings[name] = given if np.ndim(given) else (given, given)
            if not (0 <= low <= high < math.inf and (high if name == "area_range" else low) > 0):
                raise ValueError(f"{name} must be a range of positive numbers, the smaller first, not {given}.")
        super().__init__(**settings)
        vars(self).update(settings)

    def _shape(self, image: np.ndarray) -> tuple[float, int, int]:
        """A ratio of width to height, and the least and the greatest height."""
        ratio, area = random.uniform(*self.aspect_ratio_range), image.shape[0] * image.shape[1]
        least, greatest = (round(math.sqrt(share * area / ratio)) for share in self.area_range)
        return ratio, least, greatest


def _window(image: np.ndarray, box: pixels.Box) -> np.ndarray:
    return np.array([box.x, box.y, box.x + box.width, box.y + box.height]) / (image.shape[1::-1] * 2)


class DetRandomCropAug(_Reframing):
    """A crop that shows more than `min_object_covered` of each box that it touches, if one is found.

    Boxes of which it shows no more than `min_eject_coverage` are dropped, but never all of them.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        image, edges = on_host(src), boxes.edges_of(label)
        areas = np.maximum(boxes.areas(edges), 1e-30)
        # A speck of two pixels neither allows a crop nor forbids it.
        counted = areas * image.shape[0] * image.shape[1] > 2
        for _ in range(self.max_attempts):
            if box := self._proposal(image):
                window = _window(image, box)
                shown = boxes.shared_areas(window, edges) / areas
                touched, kept = shown[counted & (shown > 0)], shown > max(self.min_eject_coverage, 0)
                if not len(label) or (touched.size and touched.min() > self.min_object_covered and kept.any()):
                    return beside(src, pixels.crop(image, box)), boxes.seen_through(window, label[kept])
        return src, label

    def _proposal(self, image: np.ndarray) -> pixels.Box | None:
        (ratio, least, greatest), (room_y, room_x) = self._shape(image), image.shape[:2]
        greatest = min(greatest, room_y, math.ceil((room_x + 0.5) / ratio) - 1)
        drawn = random.randint(min(least, greatest), greatest)
        smallest, largest = (share * room_x * room_y for share in self.area_range)
        # Rounding may have put the area just outside its range.
        for height in (drawn, drawn + 1, drawn - 1):
            width = round(height * ratio)
            if 0 < height <= room_y and width <= room_x and max(smallest, 2) <= width * height <= largest:
                return pixels.placed_box(image, width, height, random)
        return None


class DetRandomPadAug(_Reframing):
    """Puts the image anywhere on a canvas of `pad_val` that is larger both ways, if one is found."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, pad_val=pad_val
        )
        if self.area_range[1] <= 1:
            warnings.warn(f"Nothing is padded, since area_range {self.area_range} does not exceed 1.", stacklevel=2)

    def __call__(self, src: NDArray, label: np.ndarray) -> Scene:
        image = on_host(src)
        old_height, old_width, channels = image.shape
        for _ in range(self.max_attempts):
            ratio, least, greatest = self._shape(image)
            least = max(least, old_height, math.ceil((old_width + 0.5) / ratio) - 1)
            height = random.randint(min(least, greatest), greatest)
            width = round(height * ratio)
            if min(width - old_width, height - old_height) >= 2:
                x, y = random.randint(old_width - width, 0), random.randint(old_height - height, 0)
                canvas = pixels.Box(x, y, width, height)
                fill = pixels.saturated(np.resize(np.array(self.pad_val, float), channels), image.dtype)
                moved = boxes.seen_through(_window(image, canvas), label)
                return beside(src, pixels.surround(image, canvas, fill)), moved
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among crops. A setting that is a list has a value for each of them, and any other serves all."""
    settings = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    columns = [setting if isinstance(setting, list) else [setting] for setting in settings]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError(f"The lists of settings must be equally long, but have {list(map(len, columns))} values.")
    rows = zip(*(column * (count // len(column)) for column in columns))
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual steps towards `data_shape`. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[DetAugmenter] = [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*limits, skip_prob=1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        pad = DetRandomPadAug(aspect_ratio_range, (1.0, max(area_range[1], 1.0)), max_attempts, pad_val)
        steps.append(DetRandomSelectAug(pad, 1 - rand_pad))
    _crop, *colours = CreateAugmenter(
        data_shape, 0, False, False, False, mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray
    )
    return [*steps, *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *colours])]
