"""Blocks that prepare an image of (height, width, channels). Their random choices follow `mx.random`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.data import pixels
from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.block import Block, HybridBlock
from oarlock_mx.gluon.nn import HybridSequential, Sequential
from oarlock_mx.image import center_crop
from oarlock_mx.image._functions import beside, on_host
from oarlock_mx.image._rotation import imrotate, random_rotate
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "HybridSequential",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]

Size = int | Sequence[int]
"""Width and height, or one number for both."""


def _sides(size: Size) -> tuple[int, int]:
    width, height = size if isinstance(size, Sequence) else (size, size)
    return int(width), int(height)


def _generator() -> np.random.Generator:
    """A DataLoader gives each batch its own stream, so the draws do not depend on its workers."""
    return np.random.default_rng(current_stream().next_key())


class Compose(Sequential):
    def __init__(self, transforms: Sequence[Block]) -> None:
        super().__init__()
        self.add(*transforms)


class RandomApply(Block):
    """Calls `transforms`, a block, with the probability `p`."""

    def __init__(self, transforms: Callable[[Any], Any], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if _generator().random() < self.p else x


class Cast(HybridBlock):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x.astype(self._dtype)


class ToTensor(HybridBlock):
    """Puts the channels of an image, or of a batch, before the rows, and divides by 255."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """(x - `mean`) / `std` after `ToTensor`. Each is a number, or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.normalize(x, np.ravel(self._mean).tolist(), np.ravel(self._std).tolist())


class _OnHost(Block):
    """Keeps the dtype and the context. The images of a batch are changed one by one."""

    def forward(self, x: NDArray) -> NDArray:
        rng, images = _generator(), x.asnumpy()
        if images.ndim == 4:
            changed = np.stack([self._changed_image(on_host(image), rng) for image in images])
        else:
            changed = self._changed_image(on_host(images), rng)
        return beside(x, pixels.saturated(changed, images.dtype))

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class _OnOperators(HybridBlock):
    def __setstate__(self, state: dict[str, Any]) -> None:
        # Oarlock 0.1.0 pickled these as plain blocks, some with other settings.
        HybridBlock.__init__(self, prefix="")
        vars(self).update(self._upgraded(dict(state)))

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        return state


class Resize(_OnOperators):
    """With `keep_ratio` and one number for `size`, that is the shorter side."""

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep, self._interpolation = size, keep_ratio, interpolation

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_keeps_ratio" in state:
            state["_keep"] = state.pop("_keeps_ratio")
            state["_size"] = state["_size"][0] if state["_keep"] else state["_size"]
        return state

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.resize(x, self._size, self._keep, self._interpolation)


class CropResize(_OnOperators):
    def __init__(
        self, x: int, y: int, width: int, height: int, size: Size | None = None, interpolation: int | None = None
    ) -> None:
        super().__init__()
        self._x, self._y, self._width, self._height = x, y, width, height
        self._size, self._interpolation = size, interpolation

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        state.update(zip(("_x", "_y", "_width", "_height"), state.pop("_box", ())))
        return state

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.image.crop(x, self._x, self._y, self._width, self._height)
        return F.image.resize(x, self._size, False, self._interpolation) if self._size else x


class CenterCrop(_OnHost):
    """From an image that is too small, a smaller crop is enlarged."""

    def __init__(self, size: Size, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._interpolation = _sides(size), interpolation

    @property
    def _args(self) -> tuple[Any, ...]:
        """The settings as MXNet keeps them. Programs that grow their images during training replace them."""
        return self._size, self._interpolation

    @_args.setter
    def _args(self, settings: Sequence[Any]) -> None:
        self._size, self._interpolation = _sides(settings[0]), settings[1]

    def _changed_image(self, image: Any, rng: np.random.Generator) -> np.ndarray:
        return center_crop(image, self._size, self._interpolation)[0].asnumpy()


class RandomResizedCrop(CenterCrop):
    """A crop with a share of the area in `scale` and a shape in `ratio`, or failing that the centre."""

    def __init__(
        self, size: Size, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__(size, interpolation)
        self._scale, self._ratio = scale if np.ndim(scale) else (scale, 1), ratio

    @property
    def _args(self) -> tuple[Any, ...]:
        return self._size, self._scale, self._ratio, self._interpolation

    @_args.setter
    def _args(self, settings: Sequence[Any]) -> None:
        size, self._scale, self._ratio, self._interpolation = settings
        self._size = _sides(size)

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if box := pixels.random_sized_box(image, self._scale, self._ratio, rng):
            return pixels.resize(pixels.crop(image, box), *self._size, self._interpolation, rng)
        return super()._changed_image(image, rng)


class Rotate(Block):
    """Turns float32 images of (channels, height, width) anticlockwise, as `mx.image.imrotate` does."""

    def __init__(self, rotation_degrees: float, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: NDArray) -> NDArray:
        return imrotate(x, *self._args)


class RandomRotation(Block):
    """With the probability `rotate_with_proba`, `Rotate` by an angle within `angle_limits`."""

    def __init__(
        self,
        angle_limits: tuple[float, float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if not angle_limits[0] < angle_limits[1]:
            raise ValueError(f"angle_limits={angle_limits} must be a lower angle and then a higher one.")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"rotate_with_proba={rotate_with_proba} must lie between 0 and 1.")
        self._args, self._rotate_with_proba = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: NDArray) -> NDArray:
        return random_rotate(x, *self._args) if _generator().random() < self._rotate_with_proba else x


class RandomFlipLeftRight(_OnOperators):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.random_flip_left_right(x)


class RandomFlipTopBottom(_OnOperators):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.random_flip_top_bottom(x)


class RandomColorJitter(_OnOperators):
    """In a random order, scales by 1 give or take each amount, and turns the hue by up to `hue` whole turns."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__()
        self._args = brightness, contrast, saturation, hue

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_jitters" in state:
            amounts = dict(state.pop("_jitters"))
            changes = pixels.scale_brightness, pixels.scale_contrast, pixels.scale_saturation, RandomHue
            state["_args"] = tuple(amounts.get(change, 0) for change in changes)
        return state

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.random_color_jitter(x, *self._args)


class _RandomFactor(_OnOperators):
    """Changes one thing by a factor of 1, give or take an amount."""

    _operator: ClassVar[str]

    def __init__(self, amount: float) -> None:
        super().__init__()
        self._args = _about_one(amount)

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_jitters" in state:
            state["_args"] = _about_one(sum(amount for _, amount in state.pop("_jitters")))
        return state

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, *self._args)


def _about_one(amount: float) -> tuple[float, float]:
    return max(1 - amount, 0), 1 + amount


class RandomBrightness(_RandomFactor):
    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness)


class RandomContrast(_RandomFactor):
    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast)


class RandomSaturation(_RandomFactor):
    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation)


class RandomHue(_RandomFactor):
    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(hue)


class RandomLighting(_OnOperators):
    """Adds normal noise of deviation `alpha` along the principal components of ImageNet's colours."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.random_lighting(x, self._alpha)


__getattr__ = missing_attribute(__name__)
