"""Cells with no weights of their own: dropout, and those that change what another cell does."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_mx import symbol
from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, StateInfo, Step
from oarlock_mx.gluon.rnn._containers import BidirectionalCell
from oarlock_mx.gluon.rnn._sequences import _format_sequence, _mask_sequence_variable_length, is_merged


class DropoutCell(HybridRecurrentCell):
    """Dropout of its input. Along `axes`, one draw is shared."""

    def __init__(
        self, rate: float, axes: Sequence[int] = (), prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix, params)
        if not 0 <= rate <= 1:
            raise ValueError(f"rate must be a probability, not {rate!r}.")
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        if self._rate:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        inputs, _, F, _ = _format_sequence(length, inputs, layout, merge_outputs)
        if is_merged(inputs):
            with self.name_scope():
                return self.hybrid_forward(F, inputs, begin_state or [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(HybridRecurrentCell):
    """It stands in for `base_cell`, whose weights and states it has."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        if base_cell._modified:
            raise ValueError(f"The cell {base_cell.name!r} is inside a modifier already. Wrap that modifier instead.")
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell
        base_cell._modified = True

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        """As in MXNet, these are symbols unless `func` says otherwise."""
        self._require_unmodified()
        with self._released_base() as cell:
            return cell.begin_state(func=func, **kwargs)

    @contextlib.contextmanager
    def _released_base(self) -> Iterator[RecurrentCell]:
        """The base cell refuses to make its states for anyone else."""
        self.base_cell._modified = False
        try:
            yield self.base_cell
        finally:
            self.base_cell._modified = True


def require_steps(cell: RecurrentCell, modifier: str) -> None:
    if any(isinstance(block, BidirectionalCell) for _, block in cell._blocks()):
        raise TypeError(f"A BidirectionalCell cannot take a step. Put the {modifier} around each cell in it.")


class ZoneoutCell(ModifierCell):
    """In training, each value of the output or of a state stays as it was a step before, with the given probability."""

    _steps_in_python = True

    def __init__(self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        require_steps(base_cell, "ZoneoutCell")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell})"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        def sometimes_old(new: Any, old: Any, probability: float) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=probability), new, old) if probability else new

        output, following = self.base_cell(inputs, states)
        before = F.zeros_like(output) if self._prev_output is None else self._prev_output
        self._prev_output = sometimes_old(output, before, self.zoneout_outputs)
        return self._prev_output, [sometimes_old(new, old, self.zoneout_states) for new, old in zip(following, states)]


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        output, following = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        with self._released_base() as cell:
            outputs, states = cell.unroll(
                length,
                inputs=inputs,
                begin_state=begin_state,
                layout=layout,
                merge_outputs=merge_outputs,
                valid_length=valid_length,
            )
        merge = is_merged(outputs)
        shortcuts, axis, F, _ = _format_sequence(length, inputs, layout, merge)
        if valid_length is not None:
            shortcuts = _mask_sequence_variable_length(F, shortcuts, length, valid_length, axis, merge)
        return F.elemwise_add(outputs, shortcuts) if merge else list(map(F.elemwise_add, outputs, shortcuts)), states
