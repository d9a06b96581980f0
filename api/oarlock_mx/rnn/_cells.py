"""The plain, LSTM and GRU cells. Their nodes have MXNet's names, by which programs pick outputs."""

from collections.abc import Sequence
from typing import Any

from oarlock_mx import symbol as sym
from oarlock_mx._fused_layout import GATES
from oarlock_mx.initializer import LSTMBias
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams, Step
from oarlock_mx.symbol.symbol import Symbol


class _DenseCell(BaseRNNCell):
    """Its gates are a dense layer over the input and one over the first state."""

    _mode: str
    _state_count = 1
    _channel_axis = 1
    _activation: Any = "tanh"

    def __init__(self, num_hidden: int, prefix: str, params: RNNParams | None, input_bias: Any = None) -> None:
        super().__init__(prefix, params)
        self._num_hidden = num_hidden
        self._iW, self._iB = self.params.get("i2h_weight"), self.params.get("i2h_bias", init=input_bias)
        self._hW, self._hB = self.params.get("h2h_weight"), self.params.get("h2h_bias")

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"} for _ in range(self._state_count)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATES[self._mode]

    def _next_name(self) -> str:
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _split(self, gates: Symbol, name: str) -> Symbol:
        axis: dict[str, Any] = {} if self._channel_axis == 1 else {"axis": self._channel_axis}
        return sym.SliceChannel(gates, num_outputs=len(self._gate_names), name=name, **axis)

    def _project(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Any, Any]:
        if len(states) != self._state_count:
            raise ValueError(f"{type(self).__name__} takes a list of {self._state_count} state(s), not {len(states)}.")
        width = self._num_hidden * len(self._gate_names)
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=width, name=f"{name}i2h"),
            sym.FullyConnected(states[0], self._hW, self._hB, num_hidden=width, name=f"{name}h2h"),
        )


class RNNCell(_DenseCell):
    """h = activation(W x + U h + biases). `activation` is an `act_type`, or a function of a symbol and a name."""

    _mode = "rnn_tanh"

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        fed, recurrent = self._project(inputs, states, name)
        hidden = self._get_activation(fed + recurrent, self._activation, name=f"{name}out")
        return hidden, [hidden]


class LSTMCell(_DenseCell):
    """Its states are the output and the memory. The forget gate's input bias starts at `forget_bias`."""

    _mode = "lstm"
    _state_count = 2

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(num_hidden, prefix, params, LSTMBias(forget_bias))

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        fed, recurrent = self._project(inputs, states, name)
        admit, keep, news, emit = (
            self._get_activation(part, self._activation if gate == "c" else "sigmoid", name=name + gate)
            for gate, part in zip("ifco", self._split(fed + recurrent, f"{name}slice"))
        )
        memory = sym.elemwise_add(keep * states[1], admit * news, name=f"{name}state")
        hidden = sym.elemwise_mul(emit, self._get_activation(memory, self._activation), name=f"{name}out")
        return hidden, [hidden, memory]


class GRUCell(_DenseCell):
    """As in cuDNN, the reset gate acts after the state's dense layer."""

    _mode = "gru"
    _layer_mark = "_"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(num_hidden, prefix, params)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        fed, recurrent = (
            self._split(gates, f"{name}_{source}_slice")
            for source, gates in zip(("i2h", "h2h"), self._project(inputs, states, name + self._layer_mark))
        )
        reset, keep = (
            sym.Activation(fed[at] + recurrent[at], act_type="sigmoid", name=f"{name}_{gate}_act")
            for at, gate in enumerate("rz")
        )
        news = self._get_activation(fed[2] + reset * recurrent[2], self._activation, name=f"{name}_h_act")
        hidden = sym.elemwise_add((1.0 - keep) * news, keep * states[0], name=f"{name}out")
        return hidden, [hidden]
