"""The plain, LSTM and GRU cells over vectors."""

from typing import Any

from oarlock_mx.gluon._parameter import Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.rnn._base import StateInfo
from oarlock_mx.gluon.rnn._gates import GatedCell, GRUGates, LSTMGates, PlainGates


class DenseCell(GatedCell):
    i2h_weight: Parameter

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size = hidden_size, input_size
        width = hidden_size * self._num_gates
        self._add_parameters(
            i2h_weight=((width, input_size), i2h_weight_initializer),
            h2h_weight=((width, hidden_size), h2h_weight_initializer),
            i2h_bias=((width,), i2h_bias_initializer),
            h2h_bias=((width,), h2h_bias_initializer),
        )

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._state_count)]

    def _layer(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        return F.FullyConnected(data, weight, bias, num_hidden=self._hidden_size * self._num_gates, name=name)

    def _details(self) -> str:
        return ""

    def __repr__(self) -> str:
        outputs, inputs = self.i2h_weight.shape
        return f"{type(self).__name__}({inputs or None} -> {outputs}{self._details()})"


class RNNCell(DenseCell, PlainGates):
    """h = activation(W x + U h + biases). An `input_size` of 0 is found at the first step."""

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation = activation

    def _alias(self) -> str:
        return "rnn"

    def _details(self) -> str:
        return f", {self._activation}"


class LSTMCell(DenseCell, LSTMGates):
    """Its states are the output and the memory. `recurrent_activation` is that of the three gates."""

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _alias(self) -> str:
        return "lstm"


class GRUCell(DenseCell, GRUGates):
    """As in cuDNN, the reset gate acts after the state's dense layer."""

    def _alias(self) -> str:
        return "gru"
