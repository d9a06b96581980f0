"""The choices of detection that depend on earlier ones, and so cannot be array code: suppression and matching.

Each backend has the same three loops, in its own `greedy` module. They round alike, so they choose alike. Boxes are
corners, in float32 or float64. A NaN overlaps nothing and is matched with nothing.
"""

from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Call

LEAST_OVERLAP = np.float32(1e-6)


class AnchorMatches(NamedTuple):
    """For each image and anchor. A truth is given by its position, or is -1."""

    overlap: Array
    """With the nearest truth, or -1."""
    nearest: Array
    claimed_by: Array
    """Each truth claims one anchor that it touches, the pairs that overlap most going first."""


def suppress(
    call: Call,
    boxes: Array,
    counts: Array,
    threshold: float,
    classes: Array | None = None,
    margin: int = 0,
    limit: int | None = None,
) -> Array:
    """Which of (images, boxes, 4) are among their image's first `counts`, and overlap no earlier survivor of their
    class by more than `threshold`. `margin` is added to every width and height.

    Without classes, `limit` says how many survivors are wanted. What follows the last of those is undefined.
    """
    xp, number = call.xp, boxes.dtype.type
    kept = xp.arange(boxes.shape[1]) < counts[:, None]
    classes = xp.zeros(kept.shape, np.int32) if classes is None else classes.astype(np.int32)
    settings = number(threshold), number(margin), kept.shape[1] if limit is None else limit
    if kept.size:
        call.loops.run_loop("suppress", [boxes, classes, counts.astype(np.int32)], [kept], *settings)
    return kept


def match(call: Call, scores: Array, threshold: float, limit: int) -> tuple[Array, Array]:
    """Each row's column and each column's row, or -1, for (images, rows, columns).

    Up to `limit` pairs that score above `threshold` are taken, the highest first, and the earliest among equals.
    """
    images, rows, columns = scores.shape
    of_rows, of_columns = (call.xp.full((images, count), -1, np.int32) for count in (rows, columns))
    if scores.size:
        # The shorter side does the seeking, since every round looks at all the seekers.
        sides, steps = (
            ([of_rows, of_columns], (columns, 1)) if rows < columns else ([of_columns, of_rows], (1, columns))
        )
        call.loops.run_loop("match", [scores.reshape(images, -1)], sides, *steps, scores.dtype.type(threshold), limit)
    return of_rows, of_columns


def match_anchors(call: Call, anchors: Array, truths: Array, counts: Array) -> AnchorMatches:
    """Compare (anchors, 4) with the first `counts` of (images, truths, 4). No table of all the overlaps is made."""
    shape = (len(truths), len(anchors))
    found = AnchorMatches(*(call.xp.full(shape, -1, dtype) for dtype in (anchors.dtype, np.int32, np.int32)))
    if anchors.size and truths.size:
        inputs = [anchors, truths.astype(anchors.dtype), counts.astype(np.int32)]
        call.loops.run_loop("match_anchors", inputs, list(found), anchors.dtype.type(LEAST_OVERLAP))
    return found
