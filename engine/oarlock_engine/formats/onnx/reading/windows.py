"""ONNX's convolutions and poolings."""

import functools
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.formats.onnx.reading.moving import padded
from oarlock_engine.formats.onnx.reading.registry import Seen, reads, unsupported
from oarlock_engine.formats.onnx.reading.shapes import is_free, larger
from oarlock_engine.formats.onnx.reading.tensors import Tensor, binary, op
from oarlock_engine.ir.arrays import integer_bounds, is_float
from oarlock_engine.ir.recording.lengths import same, smaller


class _Axis(NamedTuple):
    length: Any
    kernel: int
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def padded_by(self, total: Any, auto_pad: str) -> "_Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _axes(
    x: Tensor, kernel: Any, strides: Any = None, dilations: Any = None, pads: Any = None, auto_pad: str = "NOTSET"
) -> list[_Axis]:
    ones, pads = [1] * len(kernel), pads or [0] * (2 * len(kernel))
    axes = [*map(_Axis, x.shape[2:], kernel, strides or ones, dilations or ones, pads, pads[len(kernel) :])]
    if not auto_pad.startswith("SAME"):
        return axes
    return [
        a.padded_by(larger((-(-a.length // a.stride) - 1) * a.stride + a.span - a.length, 0), auto_pad) for a in axes
    ]


def _is_even(axes: list[_Axis]) -> bool:
    return all(not is_free(axis.before) and same(axis.before, axis.after) and axis.before >= 0 for axis in axes)


def _with_borders(x: Tensor, widths: Any, fill: float = 0) -> Tensor:
    return padded(x, [(0, 0), (0, 0), *widths], Tensor.of(fill, x.dtype))


def _geometry(axes: list[_Axis]) -> dict[str, Any]:
    _, kernel, stride, dilate, before, _ = zip(*axes)
    return {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": before if _is_even(axes) else None}


@reads("Conv")
def _convolution(
    node: Seen, x: Tensor, weight: Tensor, bias: Any = None, group: int = 1, kernel_shape: Any = None, **geometry: Any
) -> Tensor:
    axes = _axes(x, weight.shape[2:], **geometry)
    x = x if _is_even(axes) else _with_borders(x, [axis[-2:] for axis in axes])
    sizes = {"num_filter": weight.shape[0], "num_group": group, "no_bias": bias is None}
    return op("Convolution", x, weight, *filter(None, [bias]), **_geometry(axes), **sizes)


@reads("ConvTranspose")
def _deconvolution(
    node: Seen,
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    axes = _axes(x, weight.shape[2:], **geometry)
    extras = output_padding or [0] * len(axes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(axes) :] if output_shape else [axis.length * axis.stride for axis in axes]
        totals = [(a.length - 1) * a.stride + a.span + extra - n for a, extra, n in zip(axes, extras, wanted)]
        axes = [a.padded_by(n, auto_pad) if n >= 0 else a._replace(before=0, after=n) for a, n in zip(axes, totals)]
    sizes = {"num_filter": weight.shape[1] * group, "num_group": group}
    if _is_even(axes):
        return op(
            "Deconvolution",
            x,
            weight,
            *filter(None, [bias]),
            **_geometry(axes),
            **sizes,
            adj=tuple(extras),
            no_bias=bias is None,
        )
    whole = op("Deconvolution", x, weight, **_geometry(axes), **sizes)
    result = _with_borders(whole, [(-axis.before, extra - axis.after) for axis, extra in zip(axes, extras)])
    return result if bias is None else result + bias.along(1, x.rank)


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(node: Seen, x: Tensor) -> Tensor:
    kind = "max" if node.kind == "GlobalMaxPool" else "avg"
    return op("Pooling", x, global_pool=True, pool_type=kind, gives=(*x.shape[:2], *[1] * (x.rank - 2)))


@reads("MaxPool", "AveragePool", "LpPool")
def _pooling(
    node: Seen,
    x: Tensor,
    kernel_shape: Any,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    p: int = 2,
    **geometry: Any,
) -> Tensor:
    if node.outputs > 1:
        raise unsupported("giving the maxima's indices")
    axes, kind = (
        _axes(x, kernel_shape, **geometry),
        {"MaxPool": "max", "AveragePool": "avg", "LpPool": "sum"}[node.kind],
    )
    values = abs(x) ** p if node.kind == "LpPool" else x
    # MXNet would keep a last window that starts in the padding.
    if _is_even(axes) and all(a.dilation == 1 and a.before + (a.stride if ceil_mode else 1) <= a.kernel for a in axes):
        options = _geometry(axes) | {"dilate": None, "pooling_convention": "full" if ceil_mode else "valid"}
        result = op("Pooling", values, pool_type=kind, count_include_pad=bool(count_include_pad), **options)
    else:
        result = _pooled(values, axes, kind, ceil_mode)
        if kind == "avg":
            ones = Tensor.of(1, x.dtype).broadcast((1, 1, *x.shape[2:]))
            result = result / _pooled(ones, axes, kind, ceil_mode, border=count_include_pad)
    return result ** (1 / p) if node.kind == "LpPool" else result


def _pooled(x: Tensor, axes: list[_Axis], kind: str, rounds_up: int, border: int = 0) -> Tensor:
    """Each window's maximum, or its sum. What a last window reaches beyond the padding never counts."""
    counts = []
    for axis in axes:
        room = axis.length + axis.before + axis.after - axis.span
        count = (
            smaller(-(-room // axis.stride), (axis.length + axis.before - 1) // axis.stride)
            if rounds_up
            else room // axis.stride
        )
        counts.append(count + 1)
    lowest = np.finfo(x.dtype).min if is_float(x.dtype) else integer_bounds(x.dtype)[0]
    x = _with_borders(x, [axis[-2:] for axis in axes], lowest if kind == "max" else border)
    if rounds_up:
        ends = [(count - 1) * axis.stride + axis.span for count, axis in zip(counts, axes)]
        x = _with_borders(x, [(0, end - n) for end, n in zip(ends, x.shape[2:])], lowest if kind == "max" else 0)
    if all(axis.dilation == 1 for axis in axes):
        _, kernel, stride, *_ = zip(*axes)
        return op("Pooling", x, pool_type="max" if kind == "max" else "sum", kernel=kernel, stride=stride)
    for at, (axis, count) in enumerate(zip(axes, counts), 2):
        starts = range(0, axis.span, axis.dilation)
        taps = [x.cut(at, start, start + (count - 1) * axis.stride + 1, axis.stride) for start in starts]
        x = functools.reduce(functools.partial(binary, "maximum" if kind == "max" else "add"), taps)
    return x
