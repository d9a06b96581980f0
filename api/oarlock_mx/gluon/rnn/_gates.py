"""The arithmetic of the plain, LSTM and GRU cells, whether their weights are dense or convolve."""

from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock_mx._fused_layout import GATES
from oarlock_mx.gluon.rnn._base import HybridRecurrentCell, Step
from oarlock_mx.symbol.symbol import Symbol


class GatedCell(HybridRecurrentCell):
    """Its gates come from one layer over the input, "i2h", and one over the first state, "h2h".

    The nodes that have names have MXNet's, by which programs pick outputs.
    """

    _gate_names: ClassVar[Sequence[str]]
    _state_count = 1
    _channel_axis = 1
    _activation: Any = "tanh"

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    def _add_parameters(self, **shapes_and_initializers: tuple[Sequence[int], Any]) -> None:
        for name, (shape, init) in shapes_and_initializers.items():
            setattr(self, name, self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _layer(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        raise NotImplementedError

    def _combine(self, F: Any, fed: Any, recurrent: Any, states: Sequence[Any], name: str) -> Step:
        raise NotImplementedError

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Step:
        if not isinstance(states, list | tuple) or len(states) < self._state_count:
            raise ValueError(
                f"{type(self).__name__} takes a list of {self._state_count} state(s), as begin_state gives."
            )
        name = f"t{self._counter}_"
        fed = self._layer(F, "i2h", inputs, i2h_weight, i2h_bias, f"{name}i2h")
        recurrent = self._layer(F, "h2h", states[0], h2h_weight, h2h_bias, f"{name}h2h")
        if not (fed._is_numpy and isinstance(fed, Symbol)):
            return self._combine(F, fed, recurrent, states, name)
        # NumPy's arithmetic broadcasts, so a first state's batch size would not follow from it.
        classic = [each.as_nd_ndarray() for each in (fed, recurrent, *states)]
        output, states = self._combine(F, classic[0], classic[1], classic[2:], name)
        return output.as_np_ndarray(), [state.as_np_ndarray() for state in states]

    def _split(self, F: Any, gates: Any, name: str) -> list[Any]:
        return list(F.SliceChannel(gates, num_outputs=self._num_gates, axis=self._channel_axis, name=name))


class PlainGates(GatedCell):
    _gate_names = GATES["rnn_tanh"]

    def _combine(self, F: Any, fed: Any, recurrent: Any, states: Sequence[Any], name: str) -> Step:
        hidden = self._get_activation(F, F.elemwise_add(fed, recurrent), self._activation, name=f"{name}out")
        return hidden, [hidden]


class LSTMGates(GatedCell):
    _gate_names = GATES["lstm"]
    _state_count = 2
    _recurrent_activation: Any = "sigmoid"
    _hidden_name = "out"

    def _combine(self, F: Any, fed: Any, recurrent: Any, states: Sequence[Any], name: str) -> Step:
        admit, keep, news, emit = (
            self._get_activation(
                F, part, self._activation if gate == "c" else self._recurrent_activation, name=name + gate
            )
            for gate, part in zip("ifco", self._split(F, F.elemwise_add(fed, recurrent), f"{name}slice"))
        )
        memory = F.elemwise_add(keep * states[1], admit * news, name=f"{name}state")
        hidden = F.elemwise_mul(emit, self._get_activation(F, memory, self._activation), name=name + self._hidden_name)
        return hidden, [hidden, memory]


class GRUGates(GatedCell):
    _gate_names = GATES["gru"]

    def _combine(self, F: Any, fed: Any, recurrent: Any, states: Sequence[Any], name: str) -> Step:
        fed, recurrent = self._split(F, fed, f"{name}i2h_slice"), self._split(F, recurrent, f"{name}h2h_slice")
        reset, keep = (
            F.Activation(F.elemwise_add(fed[at], recurrent[at]), act_type="sigmoid", name=f"{name}{gate}_act")
            for at, gate in enumerate("rz")
        )
        news = self._get_activation(F, fed[2] + reset * recurrent[2], self._activation, name=f"{name}h_act")
        hidden = F.elemwise_add((1.0 - keep) * news, keep * states[0], name=f"{name}out")
        return hidden, [hidden]
