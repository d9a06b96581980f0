"""ONNX's Resize."""

import math
from typing import Any

from oarlock_engine.formats.onnx.reading.registry import Seen, reads, unsupported
from oarlock_engine.formats.onnx.reading.shapes import called, combined, example, is_free
from oarlock_engine.formats.onnx.reading.tensors import Tensor, arange, binary, building, op, where
from oarlock_engine.ir.arrays import FLOAT64, INT64
from oarlock_engine.ir.recording.lengths import same


@reads("Upsample", known=(1,))
def _upsample(node: Seen, x: Tensor, given: Any = None, scales: Any = None, mode: str = "nearest") -> Tensor:
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(node._replace(opset=11), x, None, given or scales, mode=mode, **how)


@reads("Resize", known=(1, 2, 3))
def _resize(
    node: Seen,
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    axes: Any = None,
    mode: str = "nearest",
    keep_aspect_ratio_policy: str = "stretch",
    **how: Any,
) -> Tensor:
    if node.opset < 11:
        return _upsample(node, x, roi, mode=mode)
    axes = [axis % x.rank for axis in axes or range(x.rank)]
    olds = [x.shape[axis] for axis in axes]
    if sizes:
        if (batch := building.get().batch) and axes[0] == 0 and same(olds[0], batch) and sizes[0] == batch:
            sizes[0] = batch
        scales = [1.0 if same(new, old) else combined("/", new, old) for new, old in zip(sizes, olds)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales, key=example)] * len(axes)
            sizes = [called("floor", combined("+", combined("*", scales[0], old), 0.5)) for old in olds]
    else:
        sizes = [
            old * int(s) if s == int(example(s)) else called("floor", combined("*", old, s))
            for s, old in zip(scales, olds)
        ]
    placing = how.setdefault("coordinate_transformation_mode", "half_pixel")
    crops = list(zip(roi, roi[len(axes) :])) if placing == "tf_crop_and_resize" else [(0, 1)] * len(axes)
    changed = {
        axis: (scale, size, crop)
        for axis, scale, size, crop in zip(axes, scales, sizes, crops)
        if scale != 1 or crop != (0, 1)
    }
    if x.rank == 4 and sorted(changed) == [2, 3] and (layer := _as_a_layer(x, mode, how, changed[2], changed[3])):
        return layer
    for axis, (scale, size, crop) in changed.items():
        places, old = _places(placing, x.shape[axis], scale, size, crop), x.shape[axis]
        if mode == "nearest":
            resized = x.take(_nearest(places, how.get("nearest_mode", "round_prefer_floor")).astype(INT64), axis)
        else:
            resized = _blended(x, axis, places, scale, mode, how)
        if placing == "tf_crop_and_resize":
            is_inside = ((places >= 0) * (places <= old - 1)).along(axis, x.rank)
            resized = where(is_inside, resized, how.get("extrapolation_value", 0))
        x = resized
    return x


def _as_a_layer(x: Tensor, mode: str, how: dict[str, Any], down: Any, across: Any) -> Tensor | None:
    placing, shape = how["coordinate_transformation_mode"], (*x.shape[:2], down[1], across[1])
    factor = shape[2] // x.shape[2]
    is_whole = (
        not is_free(factor) and factor > 1 and all(same(n, old * factor) for n, old in zip(shape[2:], x.shape[2:]))
    )
    is_exact = all(
        math.isclose(example(s) * example(old), example(n)) for (s, n, _), old in zip((down, across), x.shape[2:])
    )
    if mode == "nearest" and is_whole and is_exact and (placing, how.get("nearest_mode")) == ("asymmetric", "floor"):
        return op("UpSampling", x, scale=factor, sample_type="nearest", gives=shape)
    is_plain = placing in ("half_pixel", "pytorch_half_pixel", "align_corners") and not how.get("antialias")
    if mode != "linear" or not is_plain or not is_exact or min(map(example, shape[2:])) < 2:
        return None
    if is_whole:
        size: dict[str, Any] = {"scale_height": factor, "scale_width": factor}
    elif not any(map(is_free, shape[2:])):
        size = {"height": shape[2], "width": shape[3]}
    else:
        return None
    return op("_contrib_BilinearResize2D", x, align_corners=placing == "align_corners", gives=shape, **size)


def _places(placing: str, old: Any, scale: Any, size: Any, crop: tuple[float, float]) -> Tensor:
    """Where each new pixel lies among the old ones."""
    pixels, factor, length = arange(size, FLOAT64), Tensor.of(scale, FLOAT64), Tensor.of(old, FLOAT64)
    if placing in ("align_corners", "tf_crop_and_resize"):
        (start, stop), gaps = crop, Tensor.of(size, FLOAT64) - 1
        if not is_free(size) and size == 1:
            return pixels + (length - 1) * ((start + stop) / 2 * (placing != "align_corners"))
        return pixels * (stop - start) * (length - 1) / gaps + (length - 1) * start
    if placing == "asymmetric" or (placing == "pytorch_half_pixel" and not is_free(size) and size == 1):
        return pixels / factor
    if placing == "tf_half_pixel_for_nn":
        return (pixels + 0.5) / factor
    places = (pixels + 0.5) / factor - 0.5
    return places + (length - Tensor.of(size, FLOAT64) / factor) / 2 if placing == "half_pixel_symmetric" else places


def _nearest(places: Tensor, rounding: str) -> Tensor:
    shift, direction = {"round_prefer_floor": (-0.5, "ceil"), "round_prefer_ceil": (0.5, "floor")}.get(
        rounding, (0, rounding)
    )
    return op(direction, places + shift)


def _blended(x: Tensor, axis: int, places: Tensor, scale: Any, mode: str, how: dict[str, Any]) -> Tensor:
    if how.get("antialias") and is_free(scale):
        raise unsupported("antialiasing by a scale that changes with the input")
    narrowing, a = min(scale, 1) if how.get("antialias") else 1, how.get("cubic_coeff_a", -0.75)
    reach, below = math.ceil((2 if mode == "cubic" else 1) / narrowing), op("floor", places)
    pixels, weights = [below + offset for offset in range(1 - reach, reach + 1)], []
    for pixel in pixels:
        gap = abs(pixel - places) * narrowing
        weight = binary("maximum", 1 - gap, 0)
        if mode == "cubic":
            near, far = ((a + 2) * gap - (a + 3)) * gap * gap + 1, (((gap - 5) * gap + 8) * gap - 4) * a
            weight = where(gap <= 1, near, far * (gap < 2))
        weights.append(weight * (pixel >= 0) * (pixel < x.shape[axis]) if how.get("exclude_outside") else weight)
    total = sum(weights[1:], weights[0])
    terms = [
        x.take(pixel.astype(INT64), axis) * (weight / total).astype(x.dtype).along(axis, x.rank)
        for pixel, weight in zip(pixels, weights)
    ]
    return sum(terms[1:], terms[0])
