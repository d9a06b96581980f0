"""Cells whose inputs and states are feature maps, and whose layers are convolutions."""

from collections.abc import Sequence
from typing import Any

from oarlock_mx import symbol as sym
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams
from oarlock_mx.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.symbol.symbol import Symbol


def _leaky_relu(inputs: Symbol, **kwargs: Any) -> Symbol:
    return sym.LeakyReLU(inputs, act_type="leaky", slope=0.2, **kwargs)


class BaseConvRNNCell(BaseRNNCell):
    """`input_shape` is that of a batch at one step. A subclass defines `_gate_names` and `__call__`."""

    _default_prefix = ""
    _state_count = 1

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _leaky_relu,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        # The dense cell that gives a subclass its gates would make weights of its own.
        BaseRNNCell.__init__(self, self._default_prefix if prefix is None else prefix, params)
        if not all(size % 2 for size in h2h_kernel):
            raise ValueError(f"h2h_kernel must be odd, so that the state keeps its size, but it is {h2h_kernel}.")
        self._num_hidden, self._activation = num_hidden, activation
        self._conv_layout, self._channel_axis = conv_layout, conv_layout.index("C")
        same = tuple(gap * (size // 2) for size, gap in zip(h2h_kernel, h2h_dilate))
        self._windows: dict[str, dict[str, Any]] = {
            "i2h": {"kernel": i2h_kernel, "stride": i2h_stride, "pad": i2h_pad, "dilate": i2h_dilate},
            "h2h": {"kernel": h2h_kernel, "pad": same, "dilate": h2h_dilate},
        }
        self._iW = self.params.get("i2h_weight", init=i2h_weight_initializer)
        self._hW = self.params.get("h2h_weight", init=h2h_weight_initializer)
        self._iB = self.params.get("i2h_bias", init=i2h_bias_initializer)
        self._hB = self.params.get("h2h_bias", init=h2h_bias_initializer)
        probe = sym.Convolution(
            sym.Variable("data"), num_filter=num_hidden, layout=conv_layout, name="i2h", **self._windows["i2h"]
        )
        self._state_shape = (0, *probe.infer_shape(data=(1, *input_shape[1:]))[1][0][1:])

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": self._state_shape, "__layout__": self._conv_layout} for _ in range(self._state_count)]

    def _conv_forward(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Any, Any]:
        shared: dict[str, Any] = {"num_filter": self._num_hidden * self._num_gates, "layout": self._conv_layout}
        return (
            sym.Convolution(inputs, self._iW, self._iB, name=f"{name}i2h", **shared | self._windows["i2h"]),
            sym.Convolution(states[0], self._hW, self._hB, name=f"{name}h2h", **shared | self._windows["h2h"]),
        )

    def _project(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Any, Any]:
        return self._conv_forward(inputs, states, name)


class ConvRNNCell(BaseConvRNNCell, RNNCell):
    """A plain cell over images."""

    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell, LSTMCell):
    """An LSTM cell over images."""

    _default_prefix = "ConvLSTM_"
    _state_count = 2


class ConvGRUCell(BaseConvRNNCell, GRUCell):
    """A GRU cell over images."""

    _default_prefix = "ConvGRU_"
    _layer_mark = ""
