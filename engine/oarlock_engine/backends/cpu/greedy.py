"""The host's loops for `operators.detection.greedy`. Boxes are held as four rows, so that the loops vectorise."""

from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled_exactly, inlined
from oarlock_engine.ir.arrays import Array

_RUN = 128
"""How many survivors a box meets between looks at whether it has lost."""


@inlined
def _overlap(box: Any, other: Any, margin: Any) -> Any:
    zero = margin - margin
    width = (box[2] if box[2] < other[2] else other[2]) - (box[0] if box[0] > other[0] else other[0]) + margin
    height = (box[3] if box[3] < other[3] else other[3]) - (box[1] if box[1] > other[1] else other[1]) + margin
    shared = (width if width > zero else zero) * (height if height > zero else zero)
    area = (box[2] - box[0] + margin) * (box[3] - box[1] + margin)
    union = area + (other[2] - other[0] + margin) * (other[3] - other[1] + margin) - shared
    return zero if union == zero else shared / union


@inlined
def _column(rows: Array, at: Any) -> Any:
    # An unsigned index needs no test for counting from the end, which would stop a loop from vectorising.
    index = np.uint64(at)
    return rows[0, index], rows[1, index], rows[2, index], rows[3, index]


@compiled_exactly
def _suppress_in_order(
    boxes: Array, classes: Array, order: Array, kept: Array, threshold: Any, margin: Any, limit: int
) -> None:
    survivors, count, current = np.empty((4, len(order)), boxes.dtype), 0, 0
    for at in order:
        if classes[at] != current:
            count, current = 0, classes[at]
        box = boxes[at, 0], boxes[at, 1], boxes[at, 2], boxes[at, 3]
        start, loses = 0, False
        while start < count and not loses:
            for other in range(start, min(start + _RUN, count)):
                loses |= _overlap(box, _column(survivors, other), margin) > threshold
            start += _RUN
        if loses:
            kept[at] = False
            continue
        for corner in range(4):
            survivors[corner, count] = boxes[at, corner]
        count += 1
        if count == limit:
            return


def suppress(boxes: Array, classes: Array, counts: Array, kept: Array, threshold: Any, margin: Any, limit: int) -> None:
    for image, count in enumerate(counts):
        # A class at a time, so that a box meets only its own kind.
        order = np.argsort(classes[image, :count], kind="stable")
        _suppress_in_order(boxes[image], classes[image], order, kept[image], threshold, margin, limit)


@compiled_exactly
def _best_free(scores: Array, owners: Array, threshold: Any) -> Any:
    best, found = threshold, -1
    for candidate in range(len(owners)):
        if scores[candidate] > best and owners[candidate] < 0:
            best, found = scores[candidate], candidate
    return best, found


@compiled_exactly
def _leader(best: Array, wanted: Array, seeker_step: int, candidate_step: int) -> int:
    """The seeker with the best offer, or -1. Its candidate may have been taken since, and then it seeks again."""
    leader, earliest = -1, 0
    for seeker in range(len(best)):
        place = seeker * seeker_step + wanted[seeker] * candidate_step
        if wanted[seeker] >= 0 and (
            leader < 0 or best[seeker] > best[leader] or (best[seeker] == best[leader] and place < earliest)
        ):
            leader, earliest = seeker, place
    return leader


@compiled_exactly
def match(
    scores: Array, choices: Array, owners: Array, seeker_step: int, candidate_step: int, threshold: Any, limit: int
) -> None:
    images, seekers = choices.shape
    best, wanted = np.empty(seekers, scores.dtype), np.empty(seekers, np.int64)
    for image in range(images):
        table, owner, pairs = scores[image], owners[image], 0
        for seeker in range(seekers):
            best[seeker], wanted[seeker] = _best_free(table[seeker * seeker_step :: candidate_step], owner, threshold)
        while pairs < limit:
            seeker = _leader(best, wanted, seeker_step, candidate_step)
            if seeker < 0:
                break
            if owner[wanted[seeker]] < 0:
                choices[image, seeker], owner[wanted[seeker]] = wanted[seeker], seeker
                wanted[seeker] = -1
                pairs += 1
            else:
                row = table[seeker * seeker_step :: candidate_step]
                best[seeker], wanted[seeker] = _best_free(row, owner, threshold)


@compiled_exactly
def _overlaps(anchors: Array, truth: Array, overlaps: Array, zero: Any) -> None:
    box = truth[0], truth[1], truth[2], truth[3]
    for anchor in range(len(overlaps)):
        overlaps[anchor] = _overlap(_column(anchors, anchor), box, zero)


@compiled_exactly
def _match_image(anchors: Array, truths: Array, overlap: Array, nearest: Array, owners: Array, least: Any) -> None:
    count, zero, row = len(truths), least - least, np.empty(len(overlap), anchors.dtype)
    best, wanted = np.empty(count, anchors.dtype), np.empty(count, np.int64)
    for truth in range(count):
        _overlaps(anchors, truths[truth], row, zero)
        for anchor in range(len(row)):
            if row[anchor] > overlap[anchor]:
                overlap[anchor], nearest[anchor] = row[anchor], truth
        best[truth], wanted[truth] = _best_free(row, owners, least)
    while True:
        truth = _leader(best, wanted, 1, count)
        if truth < 0:
            return
        if owners[wanted[truth]] < 0:
            owners[wanted[truth]] = truth
            wanted[truth] = -1
        else:
            _overlaps(anchors, truths[truth], row, zero)
            best[truth], wanted[truth] = _best_free(row, owners, least)


def match_anchors(
    anchors: Array, truths: Array, counts: Array, overlap: Array, nearest: Array, owners: Array, least: Any
) -> None:
    rows = anchors.T.copy()
    for image, count in enumerate(counts):
        _match_image(rows, truths[image, :count], overlap[image], nearest[image], owners[image], least)
