"""The labels of detection data, and what happens to their boxes when an image is flipped, padded or cropped.

label  = header's width, object's width, any more of the header, object...
object = class, left, top, right, bottom, anything more. The edges are fractions of the image's width and height.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data.labels import require_exact
from oarlock_engine.support.errors import FormatError

OBJECT_WIDTH = 5
_EDGES = slice(1, OBJECT_WIDTH)
_WIDEST_OBJECT = 2**16


class Annotation(NamedTuple):
    header: np.ndarray
    objects: np.ndarray


def read_annotation(label: Any, source: str) -> Annotation:
    """Rows without area are left out: datasets use a row of -1 for an image that shows nothing."""
    header, objects = _split(label, source)
    return Annotation(header, objects[has_area(objects)])


class LabelSurvey:
    """The room that some labels need. Their doubtful boxes are gathered into one warning of each kind."""

    def __init__(self) -> None:
        self.longest_label = self.most_objects = 0
        self.object_widths: dict[int, str] = {}
        """Each width, and where it was first seen."""
        self._doubts: dict[str, tuple[str, int]] = {}

    def add(self, label: Any, source: str) -> None:
        header, objects = _split(label, source)
        kept, edges = has_area(objects), objects[:, _EDGES]
        self.longest_label = max(self.longest_label, header.size + objects.size)
        self.most_objects = max(self.most_objects, int(kept.sum()))
        self.object_widths.setdefault(objects.shape[1], source)
        outside = (edges[:, :2] >= 1).any(axis=1) | (edges[:, 2:] <= 0).any(axis=1) | (edges > 2).any(axis=1)
        for doubt, rows in (
            ("has no area, and is left out", ~kept & (objects[:, 0] >= 0)),
            ("reaches far outside the image, whose edges are 0 and 1", kept & outside),
        ):
            if rows.any():
                first, count = self._doubts.get(doubt) or (_named(objects, rows, source), 0)
                self._doubts[doubt] = first, count + int(rows.sum())

    def warn(self) -> None:
        for doubt, (first, count) in self._doubts.items():
            warnings.warn(f"{first} {doubt}." + f" So it is with {count - 1} more." * (count > 1), stacklevel=4)


def _split(label: Any, source: str) -> Annotation:
    require_exact(label, np.float32, source, "Detection labels are float32, so use a smaller number")
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.array(label, np.float32).ravel()
    widths = values[:2].tolist()
    if not (
        len(widths) == 2
        and all(width.is_integer() for width in widths)
        and 2 <= widths[0] <= values.size
        and OBJECT_WIDTH <= widths[1] <= _WIDEST_OBJECT
    ):
        raise FormatError(
            f"{source} has a label of {values.size} value(s) that starts {_shown(values[:2])}. A detection label "
            f"starts with the width of its header (from 2) and that of an object (from {OBJECT_WIDTH})."
        )
    start, width = map(int, widths)
    if (values.size - start) % width:
        raise FormatError(
            f"{source} has {values.size - start} value(s) after its label's header, which is no whole number of "
            f"objects of {width}."
        )
    objects = values[start:].reshape(-1, width)
    if (rows := ~np.isfinite(objects[:, :OBJECT_WIDTH]).all(axis=1)).any():
        raise FormatError(f"{_named(objects, rows, source)} is not finite.")
    if (rows := (objects[:, 3:5] < objects[:, 1:3]).any(axis=1) & (objects[:, 0] >= 0)).any():
        raise FormatError(
            f"{_named(objects, rows, source)} ends before it starts. A box is class, left, top, right, bottom. "
            "If 1 was taken off pixels that were counted from 0, an edge may have wrapped around."
        )
    return Annotation(values[:start], objects)


def _named(objects: np.ndarray, rows: Any, source: str) -> str:
    first = int(rows.argmax())
    return f"{source}: box {first}, {_shown(objects[first, :OBJECT_WIDTH])},"


def _shown(values: np.ndarray) -> str:
    return f"[{', '.join(f'{value:g}' for value in values.tolist())}]"


def has_area(objects: np.ndarray) -> np.ndarray:
    return (objects[:, 3] > objects[:, 1]) & (objects[:, 4] > objects[:, 2])


def edges_of(objects: np.ndarray) -> np.ndarray:
    return objects[:, _EDGES].astype(np.float64)


def areas(edges: np.ndarray) -> np.ndarray:
    return np.maximum(edges[..., 2:] - edges[..., :2], 0).prod(axis=-1)


def shared_areas(windows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of each window, or of just one, with each box."""
    windows = windows[..., None, :]
    sides = np.minimum(windows[..., 2:], edges[:, 2:]) - np.maximum(windows[..., :2], edges[:, :2])
    return np.maximum(sides, 0).prod(axis=-1)


def flipped(objects: np.ndarray) -> np.ndarray:
    result = objects.copy()
    result[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return result


def seen_through(window: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """In fractions of `window` (left, top, right, bottom), and cut off at its edges. It may exceed the image."""
    result, corner, sides = objects.copy(), np.tile(window[:2], 2), np.tile(window[2:] - window[:2], 2)
    result[:, _EDGES] = np.clip((edges_of(objects) - corner) / sides, 0, 1)
    return result
