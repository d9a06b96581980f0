"""Blocks that prepare an image of (height, width, channels). Their random choices follow `mx.random`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.data import pixels
from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.block import Block, HybridBlock
from oarlock_mx.gluon.nn import Sequential
from oarlock_mx.image import center_crop
from oarlock_mx.image._functions import beside, on_host
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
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
    "RandomSaturation",
    "Resize",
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
        return x.swapaxes(-1, -2).swapaxes(-2, -3).astype("float32") / 255


class Normalize(HybridBlock):
    """(x - `mean`) / `std` after `ToTensor`. Each is a number, or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # Made of operators, so that an exported model carries them and the block has no parameters.
        mean, std = (
            F.concat(*[F.full((1, 1, 1), value) for value in np.ravel(values).tolist()], dim=0)
            for values in (self._mean, self._std)
        )
        return F.broadcast_div(F.broadcast_sub(x, mean), std)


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


class Resize(_OnHost):
    """With `keep_ratio` and one number for `size`, that is the shorter side."""

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep, self._interpolation = size, keep_ratio, interpolation

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # As Oarlock 0.1.0 pickled them.
        if "_keeps_ratio" in state:
            self._keep = vars(self).pop("_keeps_ratio")
            self._size = state["_size"][0] if self._keep else self._size

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._keep and not isinstance(self._size, Sequence):
            return pixels.resize_short(image, int(self._size), self._interpolation, rng)
        return pixels.resize(image, *_sides(self._size), self._interpolation, rng)


class CropResize(_OnHost):
    def __init__(
        self, x: int, y: int, width: int, height: int, size: Size | None = None, interpolation: int | None = None
    ) -> None:
        super().__init__()
        self._box, self._size = pixels.Box(x, y, width, height), _sides(size or (width, height))
        self._interpolation = pixels.LINEAR if interpolation is None else interpolation

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return pixels.resize(pixels.crop(image, self._box), *self._size, self._interpolation, rng)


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


class RandomFlipLeftRight(_OnHost):
    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return image[:, ::-1] if rng.random() < 0.5 else image


class RandomFlipTopBottom(_OnHost):
    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return image[::-1] if rng.random() < 0.5 else image


def _turn_hue(image: np.ndarray, factor: float) -> np.ndarray:
    return image if image.shape[2] == 1 else pixels.shift_hls(image, 180 * (factor - 1), 0, 0, hue_wraps=True)


class RandomColorJitter(_OnHost):
    """In a random order, scales by 1 give or take each amount, and turns the hue by up to `hue` whole turns."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__()
        changes = pixels.scale_brightness, pixels.scale_contrast, pixels.scale_saturation, _turn_hue
        self._jitters = [pair for pair in zip(changes, (brightness, contrast, saturation, hue)) if pair[1] > 0]

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for position in rng.permutation(len(self._jitters)):
            change, amount = self._jitters[position]
            image = pixels.saturated(change(image, rng.uniform(max(1 - amount, 0), 1 + amount)), image.dtype)
        return image


class RandomBrightness(RandomColorJitter):
    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(_OnHost):
    """Adds normal noise of deviation `alpha` along the principal components of ImageNet's colours."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = alpha

    def _changed_image(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if image.shape[2] == 1:
            return image
        amounts = rng.normal(0, self._alpha, 3)
        return pixels.add_lighting(image, amounts, pixels.IMAGENET_EIGENVALUES, pixels.IMAGENET_EIGENVECTORS)


__getattr__ = missing_attribute(__name__)
