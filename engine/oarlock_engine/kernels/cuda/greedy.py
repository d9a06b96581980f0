"""A GPU's loops for `oarlock_engine.kernels.greedy`. None of them waits for the device."""

from typing import Any

import cupy
import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.kernels.base import Site
from oarlock_engine.kernels.cuda.launching import THREADS, assemble, launch, launch_over
from oarlock_engine.kernels.greedy import runs_on_gpu
from oarlock_engine.kernels.portable import PortableKernel


class GreedyOnHost(PortableKernel):
    """The portable kernel, where these loops have failed their trial and it goes to the host for them."""

    name = "host"
    uses_host = True

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        return not runs_on_gpu(site.device)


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
