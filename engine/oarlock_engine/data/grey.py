"""Grey from colour, to the level that MXNet's decoders give. Each format has its own weights and rounding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_OPENCV_WEIGHTS = np.array([4899, 9617, 1868], np.int32)
_PNG_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)
_SRGB_GAMMA = 0.45455
# Of 16 bits, libpng's gamma tables look at the upper 11.
_TABLE_BITS = 11


def of_colours(rgb: np.ndarray) -> np.ndarray:
    return ((rgb @ _OPENCV_WEIGHTS + 2**13) >> 14).astype(np.uint8)[..., None]


def of_png(rgb: np.ndarray, chunks: Mapping[Any, Any]) -> np.ndarray:
    """From 8 or 16 bits. If the file states a gamma, the colours are mixed as light, and not as they are stored."""
    bits = 8 * rgb.itemsize
    gamma = _SRGB_GAMMA if "srgb" in chunks else chunks.get("gamma") or 1
    if abs(gamma - 1) <= 0.05:
        mixed = (rgb @ _PNG_WEIGHTS + 2**14 * (bits > 8)) >> 15
    else:
        shift = max(bits - _TABLE_BITS, 0)
        levels = np.linspace(0, 1, 2 ** (bits - shift))
        # libpng keeps five decimals of each reciprocal.
        powers = (inverse := round(1 / gamma, 5) or 1), round(1 / inverse, 5)
        to_light, to_stored = ((levels**power * (2**bits - 1) + 0.5).astype(np.uint32) for power in powers)
        mixed = to_stored[(to_light[rgb >> shift] @ _PNG_WEIGHTS + 2**14) >> 15 >> shift]
        # What is grey already is only rounded to a byte.
        halfway = np.rint((np.arange(255) * 257 + 128) / 65535 * (len(levels) - 1))
        kept = np.searchsorted(halfway, np.arange(len(levels))) << 8 if shift else np.arange(256)
        mixed = np.where(np.ptp(rgb, axis=-1) == 0, kept[rgb[..., 0] >> shift], mixed)
    return (mixed >> bits - 8).astype(np.uint8)[..., None]
