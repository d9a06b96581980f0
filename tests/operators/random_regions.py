"""Drawn calls of the operators over regions. Many corners and offsets are whole, so that samples fall on edges."""

import numpy as np

from tests.operators.cases.deformable import deformable
from tests.operators.running import arguments_of

POOLINGS = ["ROIPooling", "_contrib_ROIAlign", "_contrib_PSROIPooling", "_contrib_DeformablePSROIPooling"]


def pooling_arguments(op, seed):
    """What `run_case` takes after `mx`."""
    rng = np.random.default_rng(seed)
    side, groups, depth, count = (*rng.integers(1, [8, 4]).tolist(), int(rng.choice([2, 6, 8, 20])), 24)
    scale, (height, width) = float(rng.choice([1, 0.25, 0.0625, 0.3])), rng.integers(1, 14, 2)
    corners = np.sort(rng.uniform(-0.3, 1.3, (count, 2, 2)), axis=1) * (width, height) / scale
    corners[::2] = (corners[::2] * 2).round() / 2
    corners[:, 1] += 0.5
    attributes, maps, shifts = {"spatial_scale": scale}, 1, []
    if op == "_contrib_ROIAlign":
        sensitive, aligned = seed % 3 == 0, seed % 2 == 0
        attributes |= {"position_sensitive": sensitive, "aligned": aligned, "sample_ratio": int(rng.integers(-1, 4))}
        maps = side * groups if sensitive else 1
    if not attributes.get("aligned"):
        corners[:3] = corners[:3, ::-1]
    if "PSROI" in op:
        attributes, maps = attributes | {"pooled_size": side, "group_size": groups, "output_dim": depth}, groups**2
    else:
        attributes["pooled_size"] = (side, groups)
    if "Deformable" in op:
        parts, samples, classes = rng.integers([0, 1, 1], [5, 5, 3]).tolist()
        attributes |= {"part_size": parts, "sample_per_part": samples, "trans_std": 0.125, "no_trans": seed % 4 == 3}
        shifts = [rng.normal(size=(count, 2 * classes, parts or side, parts or side)) * (seed % 2)] * (seed % 4 != 3)
    rois = np.column_stack([rng.integers(0, 2, count), corners.reshape(count, 4)])
    # Rounded, so that maxima tie.
    arrays = [rng.normal(size=(2, depth * maps, height, width)).round(1), rois, *shifts]
    return op, [array.astype("float32") for array in arrays], attributes, True, [True, False, True]


def convolution_arguments(modulated, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilate, pad, size = map(
        tuple, rng.integers([[1], [1], [1], [0], [5]], [[4], [3], [3], [3], [9]], (5, 2)).tolist()
    )
    groups = {"num_group": 1 + (seed % 4 == 3), "num_deformable_group": int(rng.integers(1, 4))}
    case = deformable((1 + seed % 3, 12, *size), 6, kernel, modulated, stride=stride, dilate=dilate, pad=pad, **groups)
    op, arrays, *rest = arguments_of(case, "float32")
    arrays[1] = (arrays[1] * 2).round() / 2 if seed % 2 else arrays[1]
    return op, arrays, *rest
