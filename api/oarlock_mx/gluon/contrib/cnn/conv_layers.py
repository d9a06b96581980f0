"""Convolutions whose taps are moved by the output of another convolution over the same input."""

from typing import Any

from oarlock_engine.support.errors import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.nn._activations import Activation
from oarlock_mx.gluon.nn._windows import _Windowed

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(_Windowed):
    _rank = 2
    _values_per_tap: int
    _layers: tuple[str, str]
    """In the order of MXNet's parameters."""

    def __init__(
        self,
        channels: int,
        kernel_size: Any = (1, 1),
        strides: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: Any = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        for option, value, supported in (("layout", layout, "NCHW"), ("adj", adj, None)):
            if value != supported:
                raise MXNetError(refusal(f"{type(self).__name__}({option}={value!r})"))
        if groups < 1 or channels % groups or in_channels % groups:
            raise ValueError(f"{groups} groups do not divide {channels} channels and {in_channels} in_channels.")
        self._channels, self._in_channels = channels, in_channels
        self._op_name: str = op_name or self._op_name
        kernel = self._sizes("kernel_size", kernel_size)
        self._taps = kernel[0] * kernel[1] * num_deformable_group
        window = {
            "kernel": kernel,
            "stride": self._sizes("strides", strides),
            "pad": self._sizes("padding", padding),
            "dilate": self._sizes("dilation", dilation),
            "num_group": groups,
            "layout": layout,
        }
        moves = self._values_per_tap * self._taps
        self._kwargs_offset = window | {"num_filter": moves, "no_bias": not offset_use_bias}
        self._kwargs_deformable_conv = window | {
            "num_filter": channels,
            "no_bias": not use_bias,
            "num_deformable_group": num_deformable_group,
        }
        layers = {
            "offset": (moves, offset_use_bias, offset_weight_initializer, offset_bias_initializer),
            "deformable_conv": (channels, use_bias, weight_initializer, bias_initializer),
        }
        for layer in self._layers:
            outputs, has_bias, weight_init, bias_init = layers[layer]
            self._add(f"{layer}_weight", (outputs, in_channels // groups, *kernel), weight_init)
            self._add(f"{layer}_bias", (outputs,) if has_bias else None, bias_init)
        with self.name_scope():
            self.act = Activation(activation, prefix=f"{activation}_") if activation else None

    def _add(self, name: str, shape: Any, init: Any) -> None:
        setattr(self, name, shape and self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _tap_inputs(self, F: Any, moves: Any) -> list[Any]:
        """What the operator takes between the data and the weight."""
        return [moves]

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        moves = F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset)
        inputs = x, *self._tap_inputs(F, moves), deformable_conv_weight, deformable_conv_bias
        output = getattr(F.contrib, self._op_name)(*inputs, name="fwd", **self._kwargs_deformable_conv)
        return output if self.act is None else self.act(output)

    def __repr__(self) -> str:
        own: Any = self._kwargs_deformable_conv
        inputs = self._reg_params["deformable_conv_weight"].shape[1] * own["num_group"]
        sizes = f"{inputs or None} -> {self._channels}, kernel_size={own['kernel']}, stride={own['stride']}"
        return f"{type(self).__name__}({sizes}{f', {self.act}' if self.act else ''})"


class DeformableConvolution(_Deformable):
    """The offsets start at zero, so it starts as a plain convolution."""

    _op_name = "DeformableConvolution"
    _values_per_tap = 2
    _layers = ("offset", "deformable_conv")

    def _alias(self) -> str:
        return "deformable_conv"


class ModulatedDeformableConvolution(_Deformable):
    """Each tap is also scaled, by a learnt factor from 0 to 2 that starts at 1."""

    _op_name = "ModulatedDeformableConvolution"
    _values_per_tap = 3
    _layers = ("deformable_conv", "offset")

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _tap_inputs(self, F: Any, moves: Any) -> list[Any]:
        offsets = F.slice_axis(moves, axis=1, begin=0, end=2 * self._taps)
        return [offsets, F.sigmoid(F.slice_axis(moves, axis=1, begin=2 * self._taps, end=None)) * 2]
