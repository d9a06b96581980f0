"""Cells with no weights of their own: dropout, and those that change what another cell does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_mx import symbol as sym
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams, Step, Weights
from oarlock_mx.rnn._containers import BidirectionalCell
from oarlock_mx.rnn._sequences import as_asked, is_merged
from oarlock_mx.symbol.symbol import Symbol


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be a probability, not {dropout!r}.")
        self.dropout = dropout

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, list(states)

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        sequence = as_asked(inputs, length, layout, merge_outputs)
        if is_merged(sequence):
            return self(sequence, [])
        return super().unroll(length, sequence, begin_state, layout, merge_outputs)


class ModifierCell(BaseRNNCell):
    """It stands in for `base_cell`, whose weights and states it has."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__()
        self.base_cell = base_cell
        base_cell._modified = True

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self.base_cell.params

    @property
    def state_info(self) -> list[Any]:
        return self.base_cell.state_info

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Any]:
        """MXNet calls `func` `init_sym` here, and either works."""
        return self._through_base(self.base_cell.begin_state, func=kwargs.pop("init_sym", func), **kwargs)

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        return self.base_cell.pack_weights(args)

    def _through_base(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The base cell refuses to make its states for anyone else."""
        self.base_cell._modified = False
        try:
            return method(*args, **kwargs)
        finally:
            self.base_cell._modified = True


class ZoneoutCell(ModifierCell):
    """In training, each value of the output or of a state stays as it was a step before, with the given probability."""

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if any(isinstance(cell, BidirectionalCell) for cell in (base_cell, *getattr(base_cell, "_cells", ()))):
            raise TypeError("A BidirectionalCell cannot take a step. Put the ZoneoutCell around each cell in it.")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Symbol | None = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        output, following = self.base_cell(inputs, states)
        before = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = _sometimes_old(output, before, self.zoneout_outputs)
        return self.prev_output, [_sometimes_old(new, old, self.zoneout_states) for new, old in zip(following, states)]


def _sometimes_old(new: Symbol, old: Symbol, probability: float) -> Symbol:
    return sym.where(sym.Dropout(sym.ones_like(new), p=probability), new, old) if probability else new


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        output, following = self.base_cell(inputs, states)
        return _with_shortcut(output, inputs), following

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        options = {"inputs": inputs, "begin_state": begin_state, "layout": layout, "merge_outputs": merge_outputs}
        outputs, states = self._through_base(self.base_cell.unroll, length, **options)
        shortcuts = as_asked(inputs, length, layout, is_merged(outputs))
        if is_merged(outputs):
            return _with_shortcut(outputs, shortcuts), states
        return list(map(_with_shortcut, outputs, shortcuts)), states


def _with_shortcut(output: Symbol, shortcut: Symbol) -> Symbol:
    return sym.elemwise_add(output, shortcut, name=f"{output.name}_plus_residual")
