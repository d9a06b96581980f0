"""Cells made of others: a stack of layers, and a pair that reads a sequence both ways."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_mx import symbol as sym
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams, Step, Weights
from oarlock_mx.rnn._sequences import as_asked, as_steps, is_merged, time_axis
from oarlock_mx.symbol.symbol import Symbol


class _Container(BaseRNNCell):
    """Its states are those of its cells, in one flat list."""

    def __init__(self, params: RNNParams | None) -> None:
        self._cells: list[BaseRNNCell] = []
        self._override_cell_params = params is not None
        super().__init__("", params)

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Any] | None = None, **kwargs: Any) -> list[Any]:
        # A program's own cell may take only keywords.
        options = kwargs if func is None else {"func": func, **kwargs}
        return [state for cell in self._cells for state in cell.begin_state(**options)]

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _adopt(self, cell: BaseRNNCell) -> None:
        if self._override_cell_params:
            if not cell._own_params:
                raise ValueError(f"Give params to the {type(self).__name__} or to the cells in it, not to both.")
            cell.params._params.update(self.params._params)
        self.params._params.update(cell.params._params)
        self._cells.append(cell)

    def _shares(self, states: Sequence[Any] | None) -> list[list[Any]]:
        """Each cell's part of the states."""
        remaining = list(self.begin_state() if states is None else states)
        if len(remaining) != len(self.state_info):
            raise ValueError(f"{type(self).__name__} takes {len(self.state_info)} state(s), not {len(remaining)}.")
        edges = itertools.accumulate((len(cell.state_info) for cell in self._cells), initial=0)
        return [remaining[start:stop] for start, stop in itertools.pairwise(edges)]


class SequentialRNNCell(_Container):
    """Each cell's output is the next one's input."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params)

    def add(self, cell: BaseRNNCell) -> None:
        self._adopt(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        self._counter += 1
        following = []
        for cell, share in zip(self._cells, self._shares(states)):
            inputs, after = cell(inputs, share)
            following += after
        return inputs, following

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        last_states = []
        for depth, (cell, share) in enumerate(zip(self._cells, self._shares(begin_state)), 1):
            merge = merge_outputs if depth == len(self._cells) else None
            inputs, after = cell.unroll(length, inputs=inputs, begin_state=share, layout=layout, merge_outputs=merge)
            last_states += after
        return inputs, last_states


class BidirectionalCell(_Container):
    """`l_cell` reads forwards and `r_cell` backwards, and their outputs are joined.

    `unroll` gives a list of last states for each of the two.
    """

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        raise NotImplementedError("A BidirectionalCell needs the whole sequence, so it cannot take a step. Use unroll.")

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        steps = as_steps(inputs, length, layout)
        (left, left_states), (right, right_states) = (
            cell.unroll(length, inputs=steps[::way], begin_state=share, layout=layout, merge_outputs=merge_outputs)
            for cell, share, way in zip(self._cells, self._shares(begin_state), (1, -1))
        )
        merge = is_merged(left) and is_merged(right) if merge_outputs is None else merge_outputs
        left, right = (as_asked(outputs, length, layout, merge) for outputs in (left, right))
        name, states = self._output_prefix, [left_states, right_states]
        if merge:
            return sym.concat(left, sym.reverse(right, axis=time_axis(layout)), dim=2, name=f"{name}out"), states
        return [sym.concat(*pair, dim=1, name=f"{name}t{at}") for at, pair in enumerate(zip(left, right[::-1]))], states
