"""A GPU's loops for `oarlock_engine.operators.detection.greedy`. None of them waits for the device."""

from typing import Any

import cupy
import numpy as np

from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.backends.cpu import greedy as on_host
from oarlock_engine.backends.cuda.launching import THREADS, assemble, launch, launch_over
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.operators.detection.greedy import LEAST_OVERLAP


def suppress(boxes: Array, classes: Array, counts: Array, kept: Array, threshold: Any, margin: Any, limit: int) -> None:
    """It settles every box, whatever the `limit`: the host cannot know when to stop launching."""
    images, length = kept.shape
    source, tiles = assemble("boxes", "suppression", T=boxes.dtype), -(-length // THREADS)
    for tile in range(tiles):
        arguments = (boxes, classes, counts, kept, length, tile, tiles - tile, threshold, margin)
        launch(source, "suppress", (images * (tiles - tile),), (THREADS,), *arguments)()


def match(
    scores: Array, choices: Array, owners: Array, seeker_step: int, candidate_step: int, threshold: Any, limit: int
) -> None:
    offers = cupy.empty(choices.shape, scores.dtype), cupy.empty(choices.shape, np.int32)
    sizes = (choices.shape[1], owners.shape[1], seeker_step, candidate_step)
    source = assemble("boxes", "matching", T=scores.dtype)
    launch(source, "match", (len(scores),), (THREADS,), scores, choices, owners, *offers, *sizes, threshold, limit)()


def match_anchors(
    anchors: Array, truths: Array, counts: Array, overlap: Array, nearest: Array, owners: Array, least: Any
) -> None:
    images, slots, _ = truths.shape
    offers = cupy.empty((images, slots), anchors.dtype), cupy.empty((images, slots), np.int32)
    source, inputs, sizes = (
        assemble("boxes", "matching", T=anchors.dtype),
        (anchors, truths, counts),
        (len(anchors), slots),
    )
    launch_over(overlap.size, source, "nearest_truths", *inputs, overlap, nearest, np.int64(overlap.size), *sizes)()
    launch(source, "claim_anchors", (images,), (THREADS,), *inputs, owners, *offers, *sizes, least)()


def complaint(device: Device) -> str | None:
    """What is wrong with these loops, if anything, found by running each beside the host's."""
    rng, images, count, truths = np.random.default_rng(0), 2, 300, 5
    corner = rng.integers(0, 12, (images, count, 2))
    boxes = (np.concatenate([corner, corner + rng.integers(1, 9, corner.shape)], 2) / 20).astype(np.float32)
    classes, counts = rng.integers(0, 2, (images, count), np.int32), np.array([count, truths], np.int32)
    threshold, unmatched = np.float32(0.3), np.full((images, count), -1, np.int32)
    trials: dict[str, tuple[list[np.ndarray], list[np.ndarray], tuple[Any, ...]]] = {
        "suppress": ([boxes, classes, counts], [np.arange(count) < counts[:, None]], (threshold, np.float32(0), count)),
        "match": ([boxes.reshape(images, -1)], [unmatched[:, :4], unmatched], (1, 4, threshold, 4)),
        "match_anchors": (
            [boxes[0], boxes[:, -truths:], counts.clip(max=truths)],
            [unmatched.astype(np.float32), unmatched, unmatched],
            (LEAST_OVERLAP,),
        ),
    }

    def results(on: Device, loop: str) -> list[Array]:
        inputs, outputs, settings = trials[loop]
        outputs = [on.array(output) for output in outputs]
        with on.active():
            (vars(on_host) if on is HOST else globals())[loop](*map(on.array, inputs), *outputs, *settings)
        return outputs

    for loop in trials:
        pairs = zip(results(device, loop), results(HOST, loop))
        if not all(relative_error(device, actual, expected) <= 1e-6 for actual, expected in pairs):
            return f"its {loop!r} chooses differently from the host's"
    return None
