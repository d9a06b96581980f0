"""Convolution and pooling layers, over one, two or three axes. A size is a number, or one for each axis."""

import numbers
from typing import Any, ClassVar

from oarlock_mx.base import MXNetError
from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.gluon.nn._dense import WeightedLayer

_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


class _Windowed(HybridBlock):
    _rank: ClassVar[int]
    _kwargs: dict[str, Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Oarlock 0.1.0 pickled the settings under another name.
        vars(self).update({"_kwargs" if key == "_attributes" else key: value for key, value in state.items()})

    def _sizes(self, what: str, given: Any) -> tuple[int, ...]:
        sizes: Any = (given,) * self._rank if isinstance(given, numbers.Number) else tuple(given)
        if len(sizes) != self._rank:
            raise ValueError(f"The {what} of {type(self).__name__} must be a number or {self._rank}, not {given}.")
        return tuple(map(int, sizes))

    def _layout(self, layout: str | None) -> str:
        known = _LAYOUTS[self._rank]
        if layout not in (None, *known):
            raise MXNetError(f"The layout of {type(self).__name__} must be {' or '.join(known)}, not {layout!r}.")
        return layout or known[0]


class _Convolution(_Windowed, WeightedLayer):
    _transposed = False
    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if groups < 1 or channels % groups or in_channels % groups:
            raise ValueError(f"{groups} groups do not divide {channels} channels and {in_channels} in_channels.")
        self._channels, self._in_channels = channels, in_channels
        kernel = self._sizes("kernel_size", kernel_size)
        self._kwargs = {
            "kernel": kernel,
            "stride": self._sizes("strides", strides),
            "pad": self._sizes("padding", padding),
            "dilate": self._sizes("dilation", dilation),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": self._layout(layout),
        }
        first, other = (in_channels, channels // groups) if self._transposed else (channels, in_channels // groups)
        shape = (first, other, *kernel) if self._kwargs["layout"][1] == "C" else (first, *kernel, other)
        self._build(shape, channels, use_bias, (weight_initializer, bias_initializer), activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        operator = getattr(F, self._op_name)
        return self._activated(operator(x, weight, bias, name="fwd", **self._kwargs))

    def __repr__(self) -> str:
        own = self._kwargs
        shape = self.weight.shape
        inputs = shape[0] if self._transposed else shape[own["layout"].index("C")] * own["num_group"]
        shown = {
            f"{inputs or None} -> {own['num_filter']}, kernel_size={own['kernel']}, stride={own['stride']}": True,
            f"padding={own['pad']}": any(own["pad"]),
            f"dilation={own['dilate']}": max(own["dilate"]) > 1,
            f"groups={own['num_group']}": own["num_group"] > 1,
            "bias=False": own["no_bias"],
            repr(self.act): self.act is not None,
        }
        return f"{type(self).__name__}({', '.join(text for text, applies in shown.items() if applies)})"


class _TransposedConvolution(_Convolution):
    _transposed = True
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs["adj"] = self._sizes("output_padding", output_padding)


class _Pooling(_Windowed):
    _kind: ClassVar[str]

    def _configure(
        self, size: Any, strides: Any, padding: Any, ceil_mode: bool, layout: str | None, **others: Any
    ) -> None:
        self._kwargs = {
            "kernel": self._sizes("pool_size", size),
            "stride": self._sizes("strides", size if strides is None else strides),
            "pad": self._sizes("padding", padding),
            "pooling_convention": "full" if ceil_mode else "valid",
            "global_pool": False,
            "pool_type": self._kind,
            "layout": self._layout(layout),
        } | others

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        own = self._kwargs
        return (
            f"{type(self).__name__}(size={own['kernel']}, stride={own['stride']}, padding={own['pad']}, "
            f"ceil_mode={own['pooling_convention'] == 'full'}, global_pool={own['global_pool']}, "
            f"pool_type={self._kind}, layout={own['layout']})"
        )


def _named(options: tuple[Any, ...], order: tuple[str, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Take the options out of both kinds of argument. Their order differs among MXNet's pooling layers."""
    if len(options) > len(order):
        raise TypeError(f"Only {', '.join(order)} can follow padding, but {len(options)} arguments do.")
    defaults = {"ceil_mode": False, "layout": None, "count_include_pad": True}
    return {name: kwargs.pop(name, defaults[name]) for name in order} | dict(zip(order, options))


class _MaxPooling(_Pooling):
    _kind = "max"

    def __init__(self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *options: Any, **kwargs: Any) -> None:
        """Further options are `layout` and `ceil_mode`."""
        chosen = _named(options, ("ceil_mode", "layout") if self._rank == 3 else ("layout", "ceil_mode"), kwargs)
        super().__init__(**kwargs)
        self._configure(pool_size, strides, padding, **chosen)


class _AveragePooling(_Pooling):
    _kind = "avg"

    def __init__(self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *options: Any, **kwargs: Any) -> None:
        """Further options are `layout`, `ceil_mode` and `count_include_pad`."""
        order = ("layout", "ceil_mode") if self._rank == 1 else ("ceil_mode", "layout")
        chosen = _named(options, (*order, "count_include_pad"), kwargs)
        super().__init__(**kwargs)
        self._configure(pool_size, strides, padding, **chosen)


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._configure(1, None, 0, True, layout, global_pool=True)


class ReflectionPad2D(HybridBlock):
    """Mirrors the edges of images. `padding` is a number, or the operator Pad's eight."""

    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = (0,) * 4 + (padding,) * 4 if isinstance(padding, numbers.Number) else tuple(padding)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Oarlock 0.1.0 pickled the padding under another name.
        vars(self).update({"_padding" if key == "_widths" else key: value for key, value in state.items()})

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, pad_width=self._padding, mode="reflect")


class Conv1D(_Convolution):
    _rank = 1


class Conv2D(_Convolution):
    _rank = 2


class Conv3D(_Convolution):
    _rank = 3


class Conv1DTranspose(_TransposedConvolution):
    _rank = 1


class Conv2DTranspose(_TransposedConvolution):
    _rank = 2


class Conv3DTranspose(_TransposedConvolution):
    _rank = 3


class MaxPool1D(_MaxPooling):
    _rank = 1


class MaxPool2D(_MaxPooling):
    _rank = 2


class MaxPool3D(_MaxPooling):
    _rank = 3


class AvgPool1D(_AveragePooling):
    _rank = 1


class AvgPool2D(_AveragePooling):
    _rank = 2


class AvgPool3D(_AveragePooling):
    _rank = 3


class GlobalMaxPool1D(_GlobalPooling):
    _rank = 1
    _kind = "max"


class GlobalMaxPool2D(_GlobalPooling):
    _rank = 2
    _kind = "max"


class GlobalMaxPool3D(_GlobalPooling):
    _rank = 3
    _kind = "max"


class GlobalAvgPool1D(_GlobalPooling):
    _rank = 1
    _kind = "avg"


class GlobalAvgPool2D(_GlobalPooling):
    _rank = 2
    _kind = "avg"


class GlobalAvgPool3D(_GlobalPooling):
    _rank = 3
    _kind = "avg"
