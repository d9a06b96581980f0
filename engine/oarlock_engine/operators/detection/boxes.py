"""What the detection operators share: the two ways to write a box, offsets between boxes, and ranking them.

A box is four arrays here, one for each coordinate. The order of the arithmetic is MXNet's, since many anchors overlap
a box equally and rounding picks among them.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array, DType, is_float
from oarlock_engine.ir.operator import Call, Operator
from oarlock_engine.support.errors import EngineError

Box: TypeAlias = Sequence[Array]


class BoxOperator(Operator):
    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        own = super().output_dtypes(dtypes)
        if not is_float(own[0]):
            raise EngineError(f"its inputs must be floating-point, but they are {own[0]}. Cast them.")
        return own


def require_length(name: str, values: Sequence[float], length: int) -> None:
    if len(values) != length:
        raise EngineError(f"{name} must have {length} values, but it is {tuple(values)}.")


def require_positive(name: str, values: Sequence[float]) -> None:
    if not values or not all(value > 0 for value in values):
        raise EngineError(f"{name} must be one or more positive numbers, but it is {tuple(values)}.")


def single(value: float) -> float:
    """MXNet holds attributes as float32, also beside float64 data."""
    return float(np.float32(value))


def constant(call: Call, name: str, values: np.ndarray) -> Array:
    """A table that never changes, sent to the device once: a CUDA graph cannot hold a copy from the host."""
    key = (name, call.device, values.dtype)
    if key not in call.state:
        call.state[key] = call.device.array(values)
    return call.state[key]


def coordinates(boxes: Array) -> Box:
    return [boxes[..., index] for index in range(4)]


def to_centres(box: Box) -> Box:
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def to_corners(box: Box) -> Box:
    x, y, width, height = box
    across, down = width / 2, height / 2
    return x - across, y - down, x + across, y + down


def offsets_between(xp: Any, anchor: Box, target: Box) -> Box:
    """From centres to centres: the shift as a share of the anchor's size, and the logarithm of the growth."""
    x, y, width, height = anchor
    return (target[0] - x) / width, (target[1] - y) / height, xp.log(target[2] / width), xp.log(target[3] / height)


def moved(xp: Any, anchor: Box, offsets: Box) -> Box:
    """The inverse of `offsets_between`."""
    x, y, width, height = anchor
    return offsets[0] * width + x, offsets[1] * height + y, xp.exp(offsets[2]) * width, xp.exp(offsets[3]) * height


def moved_pixels(xp: Any, corners: Box, offsets: Box) -> Box:
    """`moved`, for corners that are the first and the last pixels of a box."""
    x, y, width, height = to_centres(corners)
    x, y, width, height = moved(xp, [x, y, width + 1, height + 1], offsets)
    return to_corners([x, y, width - 1, height - 1])


def clipped(xp: Any, corners: Box, height: Array, width: Array) -> Box:
    """Within an image's pixels. A NaN goes to the origin, where it is too small to count."""
    return [xp.fmin(xp.fmax(corner, 0), size - 1) for corner, size in zip(corners, (width, height) * 2)]


def best_first(xp: Any, scores: Array, valid: Array) -> Array:
    """The order of each row's valid scores, the earliest first among equals. The others follow, as they stood."""
    # Subtracting from zero also makes one value of the two zeros.
    costs = xp.where(valid, xp.minimum(0 - scores, np.finfo(scores.dtype).max), np.inf)
    if xp is not np or costs.dtype != FLOAT32:
        return xp.argsort(costs, axis=1, kind="stable")
    # NumPy's plain sort of integers is several times faster than its stable one, so the position joins the key.
    bits = costs.view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(costs.shape[1])
    keys.sort(axis=1)
    return keys & 0xFFFFFFFF


def chosen_first(xp: Any, chosen: Array) -> Array:
    """The positions of each row's true flags, and then of its false ones."""
    return xp.argsort((~chosen).astype(np.uint8), axis=1, kind="stable")


def leading(xp: Any, counts: Array, length: int) -> Array:
    """Flags for the first `counts` of each row."""
    return xp.arange(length) < counts[:, None]


def picked(xp: Any, items: Array, positions: Array) -> Array:
    """`items[image, positions[image]]` for each image."""
    images, length, *rest = items.shape
    return items.reshape(images * length, *rest).take(positions + xp.arange(images)[:, None] * length, axis=0)
