"""Augmenters: callables from an image to an image. As in MXNet, they draw from `random` and `np.random`."""

import json
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.data import pixels
from oarlock_engine.support import imaging
from oarlock_mx.context import cpu
from oarlock_mx.image import _functions as functions
from oarlock_mx.image._functions import Size, beside, on_host
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray

IMAGENET_MEAN, IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_GREY_WEIGHTS = np.array([0.21, 0.72, 0.07], np.float32)


class DescribedStep:
    """A step that can show its settings."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def dumps(self) -> Any:
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_listed)


class Augmenter(DescribedStep):
    """A subclass defines `__call__`, and passes here the settings that `dumps` is to show."""

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


def _listed(values: Any) -> Any:
    if isinstance(values, NDArray):
        values = values.asnumpy()
    return values.tolist() if isinstance(values, np.ndarray | np.generic) else str(values)


class SequentialAug(Augmenter):
    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: NDArray) -> NDArray:
        for step in self._steps():
            src = step(src)
        return src

    def _steps(self) -> Sequence[Augmenter]:
        return self.ts


class RandomOrderAug(SequentialAug):
    def _steps(self) -> Sequence[Augmenter]:
        return random.sample(self.ts, len(self.ts))


class _Sizing(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size, self.interp = size, interp


class ResizeAug(_Sizing):
    """Makes the shorter side `size`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sizing):
    """Stretches to `size`, which is (width, height)."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sizing):
    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sizing):
    def __call__(self, src: NDArray) -> NDArray:
        return functions.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    def __init__(
        self, size: Size, area: Any = None, ratio: Any = None, interp: int = 2, min_area: float | None = None
    ) -> None:
        self.size, self.area, self.ratio, self.interp = size, area if min_area is None else min_area, ratio, interp
        super().__init__(size=size, area=self.area, ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _recoloured(src: NDArray, change: Callable[..., np.ndarray], *settings: Any) -> NDArray:
    return beside(src, change(on_host(src).astype(np.float32, copy=False), *settings))


class BrightnessJitterAug(Augmenter):
    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = brightness

    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, pixels.scale_brightness, 1 + random.uniform(-self.brightness, self.brightness))


class ContrastJitterAug(Augmenter):
    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = contrast

    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, pixels.scale_contrast, 1 + random.uniform(-self.contrast, self.contrast))


class SaturationJitterAug(Augmenter):
    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = saturation

    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, pixels.scale_saturation, 1 + random.uniform(-self.saturation, self.saturation))


class HueJitterAug(Augmenter):
    """Turns the hue by up to `hue` half turns."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = hue

    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, pixels.turn_hue, math.pi * random.uniform(-self.hue, self.hue))


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        super().__init__([kind(limit) for kind, limit in zip(kinds, (brightness, contrast, saturation)) if limit > 0])


class LightingAug(Augmenter):
    """Adds one colour to every pixel: normal noise along the principal components in the columns of `eigvec`."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd, self.eigval, self.eigvec = alphastd, eigval, eigvec

    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, pixels.add_lighting, np.random.normal(0, self.alphastd, 3), self.eigval, self.eigvec)


class ColorNormalizeAug(Augmenter):
    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (None if values is None else array(values, cpu()) for values in (mean, std))

    def __call__(self, src: NDArray) -> NDArray:
        return functions.color_normalize(src, self.mean, self.std)


class _Sometimes(Augmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p


class RandomGrayAug(_Sometimes):
    def __call__(self, src: NDArray) -> NDArray:
        return _recoloured(src, np.matmul, np.tile(_GREY_WEIGHTS[:, None], 3)) if random.random() < self.p else src


class HorizontalFlipAug(_Sometimes):
    def __call__(self, src: NDArray) -> NDArray:
        return beside(src, on_host(src)[:, ::-1]) if random.random() < self.p else src


class CastAug(Augmenter):
    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps towards `data_shape` (channels, height, width). A `mean` or `std` of True is ImageNet's."""
    if rand_resize and not rand_crop:
        raise ValueError("rand_resize needs rand_crop.")
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    mean, std = by_channel("mean", mean, IMAGENET_MEAN), by_channel("std", std, IMAGENET_STD)
    steps = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (True, RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop),
        (rand_mirror, HorizontalFlipAug(0.5)),
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, imaging.IMAGENET_EIGENVALUES, imaging.IMAGENET_EIGENVECTORS)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]


def by_channel(name: str, given: Any, imagenet: Sequence[float]) -> NDArray | None:
    if given is None or given is False:
        return None
    values = array(imagenet if given is True else given, cpu())
    if values.shape[-1] not in (1, 3):
        raise ValueError(f"{name} needs one value, or one for each of three channels, but has shape {values.shape}.")
    return values
