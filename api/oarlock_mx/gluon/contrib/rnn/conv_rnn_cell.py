"""Cells whose inputs and states are feature maps, and whose layers are convolutions."""

from collections.abc import Sequence
from typing import Any

from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.nn._windows import _Windowed
from oarlock_mx.gluon.rnn._base import StateInfo
from oarlock_mx.gluon.rnn._gates import GatedCell, GRUGates, LSTMGates, PlainGates

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _BaseConvRNNCell(GatedCell, _Windowed):
    """`input_shape` is that of one example at one step. A size is a number, or one for each axis."""

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        axes = "DHW"[-self._rank :]
        layout = conv_layout or f"NC{axes}"
        if layout not in (f"NC{axes}", f"N{axes}C") or len(input_shape) != self._rank + 1:
            raise ValueError(
                f"{type(self).__name__} takes an input_shape of {self._rank + 1} lengths in the conv_layout NC{axes} "
                f"or N{axes}C, not {input_shape} in {layout}."
            )
        self._input_shape, self._hidden_channels = input_shape, hidden_channels
        self._conv_layout, self._channel_axis, self._activation = layout, layout.index("C"), activation
        self._i2h_kernel, self._h2h_kernel = (
            self._sizes("i2h_kernel", i2h_kernel),
            self._sizes("h2h_kernel", h2h_kernel),
        )
        self._i2h_dilate, self._h2h_dilate = (
            self._sizes("i2h_dilate", i2h_dilate),
            self._sizes("h2h_dilate", h2h_dilate),
        )
        if not all(size % 2 for size in self._h2h_kernel):
            raise ValueError(f"h2h_kernel must be odd, so that the state keeps its size, but it is {h2h_kernel}.")
        self._i2h_pad = self._sizes("i2h_pad", i2h_pad)
        self._h2h_pad = tuple(gap * (size // 2) for size, gap in zip(self._h2h_kernel, self._h2h_dilate))
        lengths = list(input_shape)
        self._in_channels = lengths.pop(self._channel_axis - 1)
        windows = zip(lengths, self._i2h_kernel, self._i2h_pad, self._i2h_dilate)
        # A length of 0 is unknown, and stays so.
        kept = [length and length + 2 * pad - gap * (size - 1) for length, size, pad, gap in windows]
        self._state_shape = self._with_channels(hidden_channels, kept)
        width = hidden_channels * self._num_gates
        self._add_parameters(
            i2h_weight=((width, *self._with_channels(self._in_channels, self._i2h_kernel)), i2h_weight_initializer),
            h2h_weight=((width, *self._with_channels(hidden_channels, self._h2h_kernel)), h2h_weight_initializer),
            i2h_bias=((width,), i2h_bias_initializer),
            h2h_bias=((width,), h2h_bias_initializer),
        )

    def _with_channels(self, channels: int, lengths: Sequence[int]) -> tuple[int, ...]:
        return (channels, *lengths) if self._channel_axis == 1 else (*lengths, channels)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._state_count)]

    def _layer(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        window = {key: getattr(self, f"_{source}_{key}") for key in ("kernel", "pad", "dilate")}
        width = self._hidden_channels * self._num_gates
        return F.Convolution(data, weight, bias, num_filter=width, layout=self._conv_layout, name=name, **window)

    def __repr__(self) -> str:
        sizes = f"{self._in_channels or None} -> {self._hidden_channels * self._num_gates}"
        return f"{type(self).__name__}({sizes}, {self._activation}, {self._conv_layout})"


class _ConvRNNCell(_BaseConvRNNCell, PlainGates):
    def _alias(self) -> str:
        return "conv_rnn"


class _ConvLSTMCell(_BaseConvRNNCell, LSTMGates):
    def _alias(self) -> str:
        return "conv_lstm"


class _ConvGRUCell(_BaseConvRNNCell, GRUGates):
    def _alias(self) -> str:
        return "conv_gru"


class Conv1DRNNCell(_ConvRNNCell):
    """A plain cell over rows."""

    _rank = 1


class Conv2DRNNCell(_ConvRNNCell):
    """A plain cell over images."""

    _rank = 2


class Conv3DRNNCell(_ConvRNNCell):
    """A plain cell over volumes."""

    _rank = 3


class Conv1DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over rows."""

    _rank = 1


class Conv2DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over images."""

    _rank = 2


class Conv3DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over volumes."""

    _rank = 3


class Conv1DGRUCell(_ConvGRUCell):
    """A GRU cell over rows."""

    _rank = 1


class Conv2DGRUCell(_ConvGRUCell):
    """A GRU cell over images."""

    _rank = 2


class Conv3DGRUCell(_ConvGRUCell):
    """A GRU cell over volumes."""

    _rank = 3
