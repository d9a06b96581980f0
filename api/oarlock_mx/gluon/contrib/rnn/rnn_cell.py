"""Variational dropout, the LSTM with a projection, and unrolling as one loop of a graph."""

from typing import Any

from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.rnn._base import RecurrentCell, StateInfo, Step
from oarlock_mx.gluon.rnn._cells import DenseCell
from oarlock_mx.gluon.rnn._gates import GatedCell, LSTMGates
from oarlock_mx.gluon.rnn._modifiers import ModifierCell, require_steps
from oarlock_mx.gluon.rnn._sequences import _format_sequence, _mask_sequence_variable_length

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


class VariationalDropoutCell(ModifierCell):
    """Dropout with the same masks at every step. Of the states, only the first is dropped.

    `unroll` draws new masks. A program that takes the steps itself calls `reset` before each sequence.
    """

    _steps_in_python = True

    def __init__(
        self, base_cell: RecurrentCell, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states:
            require_steps(base_cell, "VariationalDropoutCell")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def reset(self) -> None:
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def _dropped(self, F: Any, what: str, value: Any) -> Any:
        if not (rate := getattr(self, f"drop_{what}")):
            return value
        if getattr(self, f"drop_{what}_mask") is None:
            setattr(self, f"drop_{what}_mask", F.Dropout(F.ones_like(value), p=rate))
        return value * getattr(self, f"drop_{what}_mask")

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        if self.drop_states:
            states = [self._dropped(F, "states", states[0]), *states[1:]]
        output, following = self.base_cell(self._dropped(F, "inputs", inputs), states)
        return self._dropped(F, "outputs", output), following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        # Only the ends are dropped, so the base cell may be one that takes no single steps.
        self.reset()
        inputs, axis, F, _ = _format_sequence(length, inputs, layout, True)
        with self._released_base() as cell:
            inputs = _dropped_alike(F, inputs, self.drop_inputs, axis)
            outputs, states = cell.unroll(length, inputs, begin_state, layout, True, valid_length)
        outputs = _dropped_alike(F, outputs, self.drop_outputs, axis)
        if valid_length is not None:
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, True)
        return _format_sequence(length, outputs, layout, merge_outputs)[0], states


def _dropped_alike(F: Any, sequence: Any, rate: float, time_axis: int) -> Any:
    return F.Dropout(sequence, p=rate, axes=(time_axis,)) if rate else sequence


class LSTMPCell(DenseCell, LSTMGates):
    """An LSTM whose output, which is also its first state, is projected to `projection_size`."""

    _hidden_name = "hidden"

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        # A dense cell's weights would have other shapes.
        GatedCell.__init__(self, prefix=prefix, params=params)
        self._hidden_size, self._projection_size, self._input_size = hidden_size, projection_size, input_size
        width = hidden_size * self._num_gates
        self._add_parameters(
            i2h_weight=((width, input_size), i2h_weight_initializer),
            h2h_weight=((width, projection_size), h2h_weight_initializer),
            h2r_weight=((projection_size, hidden_size), h2r_weight_initializer),
            i2h_bias=((width,), i2h_bias_initializer),
            h2h_bias=((width,), h2h_bias_initializer),
        )

    def _alias(self) -> str:
        return "lstmp"

    def _details(self) -> str:
        return f" -> {self._projection_size}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [
            {"shape": (batch_size, size), "__layout__": "NC"} for size in (self._projection_size, self._hidden_size)
        ]

    def hybrid_forward(  # type: ignore[override]
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        hidden, (_, memory) = super().hybrid_forward(F, inputs, states, i2h_weight, h2h_weight, i2h_bias, h2h_bias)
        output = F.FullyConnected(
            hidden, h2r_weight, num_hidden=self._projection_size, no_bias=True, name=f"t{self._counter}_out"
        )
        return output, [output, memory]


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Step:
    """As `cell.unroll` with merged outputs, but as one `foreach`, so that one graph serves for any length."""
    inputs, axis, F, _ = _format_sequence(None, inputs, layout, True)

    def swapped(sequence: Any) -> Any:
        return F.swapaxes(sequence, dim1=0, dim2=axis) if axis else sequence

    def counted_step(step: Any, carried: list[Any]) -> Step:
        *states, remaining = carried
        output, following = cell(step, states)
        live = remaining > 0
        return output, [*(F.where(live, new, old) for new, old in zip(following, states)), remaining - 1]

    steps = _dropped_alike(F, swapped(inputs), drop_inputs, 0)
    if valid_length is None:
        outputs, states = F.contrib.foreach(cell, steps, begin_state)
    else:
        outputs, (*states, _) = F.contrib.foreach(counted_step, steps, [*begin_state, valid_length])
        outputs = F.SequenceMask(outputs, valid_length, use_sequence_length=True, axis=0)
    return swapped(_dropped_alike(F, outputs, drop_outputs, 0)), states
