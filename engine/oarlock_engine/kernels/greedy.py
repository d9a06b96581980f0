"""The choices of detection that depend on earlier ones, and so cannot be array code: suppression and matching.

Each device has the same three loops, in its own `greedy` module. They round alike, so they choose alike. Boxes are
corners, in float32 or float64. A NaN overlaps nothing and is matched with nothing.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.devices import HOST, Device
from oarlock_engine.errors import raise_if_out_of_memory
from oarlock_engine.kernels.comparing import relative_error

_LEAST_OVERLAP = np.float32(1e-6)


class AnchorMatches(NamedTuple):
    """For each image and anchor. A truth is given by its position, or is -1."""

    overlap: Array
    """With the nearest truth, or -1."""
    nearest: Array
    claimed_by: Array
    """Each truth claims one anchor that it touches, the pairs that overlap most going first."""


def suppress(
    device: Device,
    boxes: Array,
    counts: Array,
    threshold: float,
    classes: Array = None,
    margin: int = 0,
    limit: int | None = None,
) -> Array:
    """Which of (images, boxes, 4) are among their image's first `counts`, and overlap no earlier survivor of their
    class by more than `threshold`. `margin` is added to every width and height.

    Without classes, `limit` says how many survivors are wanted. What follows the last of those is undefined.
    """
    xp, number = device.xp, boxes.dtype.type
    kept = xp.arange(boxes.shape[1]) < counts[:, None]
    classes = xp.zeros(kept.shape, np.int32) if classes is None else classes.astype(np.int32)
    settings = number(threshold), number(margin), kept.shape[1] if limit is None else limit
    if kept.size:
        _run(device, "suppress", [boxes, classes, counts.astype(np.int32)], [kept], *settings)
    return kept


def match(device: Device, scores: Array, threshold: float, limit: int) -> tuple[Array, Array]:
    """Each row's column and each column's row, or -1, for (images, rows, columns).

    Up to `limit` pairs that score above `threshold` are taken, the highest first, and the earliest among equals.
    """
    images, rows, columns = scores.shape
    of_rows, of_columns = (device.xp.full((images, count), -1, np.int32) for count in (rows, columns))
    if scores.size:
        # The shorter side does the seeking, since every round looks at all the seekers.
        sides, steps = (
            ([of_rows, of_columns], (columns, 1)) if rows < columns else ([of_columns, of_rows], (1, columns))
        )
        _run(device, "match", [scores.reshape(images, -1)], sides, *steps, scores.dtype.type(threshold), limit)
    return of_rows, of_columns


def match_anchors(device: Device, anchors: Array, truths: Array, counts: Array) -> AnchorMatches:
    """Compare (anchors, 4) with the first `counts` of (images, truths, 4). No table of all the overlaps is made."""
    shape = (len(truths), len(anchors))
    found = AnchorMatches(*(device.xp.full(shape, -1, dtype) for dtype in (anchors.dtype, np.int32, np.int32)))
    if anchors.size and truths.size:
        inputs = [anchors, truths.astype(anchors.dtype), counts.astype(np.int32)]
        _run(device, "match_anchors", inputs, list(found), anchors.dtype.type(_LEAST_OVERLAP))
    return found


def _run(device: Device, loop: str, inputs: list[Array], outputs: list[Array], *settings: Any) -> None:
    if device.kind == "cpu":
        _loop(device, loop)(*map(np.ascontiguousarray, inputs), *outputs, *settings)
    elif runs_on_gpu(device):
        _loop(device, loop)(*map(device.xp.ascontiguousarray, inputs), *outputs, *settings)
    else:
        results = [device.to_host(output) for output in outputs]
        _loop(HOST, loop)(*map(device.to_host, inputs), *results, *settings)
        for output, result in zip(outputs, results):
            device.copy(output, result)


def _loop(device: Device, name: str) -> Any:
    # Imported late, so that building and checking graphs loads no compiler.
    if device.kind == "cpu":
        from oarlock_engine.kernels.cpu import greedy as compiled_loops

        return getattr(compiled_loops, name)
    from oarlock_engine.kernels.cuda import greedy as cuda_loops

    return getattr(cuda_loops, name)


def runs_on_gpu(device: Device) -> bool:
    """Like any tuned kernel, a GPU's loops are used only once they have matched. Otherwise the host's are."""
    from oarlock_engine.kernels.choice import chooser_for, uses_tuned_kernels

    if not uses_tuned_kernels():
        return False
    if complaint := gpu_complaint(device):
        chooser_for(device).warn("Box suppression and matching", "cuda", complaint)
    return not complaint


@functools.cache
def gpu_complaint(device: Device) -> str | None:
    """What is wrong with a GPU's loops, if anything, found by running each beside the host's."""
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
            (_LEAST_OVERLAP,),
        ),
    }

    def results(on: Device, loop: str) -> list[Array]:
        inputs, outputs, settings = trials[loop]
        outputs = [on.array(output) for output in outputs]
        with on.active():
            _loop(on, loop)(*map(on.array, inputs), *outputs, *settings)
        return outputs

    try:
        for loop in trials:
            pairs = zip(results(device, loop), results(HOST, loop))
            if not all(relative_error(device, actual, expected) <= 1e-6 for actual, expected in pairs):
                return f"its {loop!r} chooses differently from the host's"
    except Exception as error:
        raise_if_out_of_memory(error)
        return f"{type(error).__name__}: {error}"
    return None
