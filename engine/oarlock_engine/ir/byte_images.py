"""Images that go to a GPU as bytes, a quarter of their size in float32, and are normalised there."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array, DType, Shape


@dataclasses.dataclass(frozen=True)
class ByteImages:
    """Stands for the float32 batch `((pixels - mean) * contrast + light) * gain`, with channels first."""

    pixels: Array
    """(images, height, width, channels), as decoders give them."""
    settings: Array
    """(images, channels, 4): mean, contrast, light and gain."""

    @property
    def shape(self) -> Shape:
        images, height, width, channels = self.pixels.shape
        return images, channels, height, width

    def __len__(self) -> int:
        return len(self.pixels)

    def normalized(self) -> Array:
        mean, contrast, light, gain = (self.settings[..., at, None, None] for at in range(4))
        return ((self.pixels.transpose(0, 3, 1, 2).astype(FLOAT32) - mean) * contrast + light) * gain

    def __array__(self, dtype: DType | None = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.normalized(), dtype)
