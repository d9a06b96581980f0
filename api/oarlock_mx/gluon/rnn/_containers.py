"""Cells made of others: a stack of layers, and a pair that reads a sequence both ways."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock_mx.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, StateInfo, Step, _get_begin_state
from oarlock_mx.gluon.rnn._sequences import (
    _format_sequence,
    _mask_sequence_variable_length,
    _reverse_sequences,
    is_merged,
)


def _cells_state_info(cells: Iterable[Any], batch_size: int) -> StateInfo:
    return [info for cell in cells for info in cell.state_info(batch_size)]


def _cells_begin_state(cells: Iterable[Any], **kwargs: Any) -> list[Any]:
    return [state for cell in cells for state in cell.begin_state(**kwargs)]


class _Container(RecurrentCell):
    """Its states are those of its cells, in one flat list."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return _cells_state_info(self._children.values(), batch_size)

    def begin_state(
        self, batch_size: int | None = None, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        self._require_unmodified()
        # Each cell has defaults of its own.
        given = {key: value for key, value in (("batch_size", batch_size), ("func", func)) if value is not None}
        return _cells_begin_state(self._children.values(), **given, **kwargs)

    def _shares(self, states: Sequence[Any]) -> list[tuple[Any, list[Any]]]:
        """Each cell, with its part of the states."""
        cells: list[Any] = list(self._children.values())
        edges = list(itertools.accumulate((len(cell.state_info()) for cell in cells), initial=0))
        if len(states) < edges[-1]:
            raise ValueError(f"This {type(self).__name__} takes {edges[-1]} state(s), not {len(states)}.")
        return [(cell, list(states[start:stop])) for cell, (start, stop) in zip(cells, itertools.pairwise(edges))]


class _Stack(_Container):
    def add(self, cell: RecurrentCell) -> None:
        self.register_child(cell)

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __len__(self) -> int:
        return len(self._children)

    def _step(self, inputs: Any, states: Sequence[Any]) -> Step:
        following = []
        for cell, share in self._shares(states):
            inputs, after = cell(inputs, share)
            following += after
        return inputs, following

    def forward(self, inputs: Any, states: Sequence[Any]) -> Step:
        self._counter += 1
        return self._step(inputs, states)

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
        inputs, _, F, batch_size = _format_sequence(length, inputs, layout, None)
        last_states = []
        for depth, (cell, share) in enumerate(
            self._shares(_get_begin_state(self, F, begin_state, inputs, batch_size)), 1
        ):
            merge = merge_outputs if depth == len(self) else None
            inputs, after = cell.unroll(
                length, inputs=inputs, begin_state=share, layout=layout, merge_outputs=merge, valid_length=valid_length
            )
            last_states += after
        return inputs, last_states


class SequentialRNNCell(_Stack):
    """Each cell's output is the next one's input."""


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A SequentialRNNCell that can be part of a HybridBlock. Hybridized by itself, it runs a graph for each cell."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        return self._step(inputs, states)


class BidirectionalCell(_Container, HybridRecurrentCell):
    """`l_cell` reads forwards and `r_cell` backwards, and their outputs are joined."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __repr__(self) -> str:
        return f"{type(self).__name__}(forward={self._children['l_cell']}, backward={self._children['r_cell']})"

    def forward(self, *args: Any) -> Step:
        raise NotImplementedError("A BidirectionalCell needs the whole sequence, so it cannot take a step. Use unroll.")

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
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        length = len(steps)
        (l_cell, l_first), (r_cell, r_first) = self._shares(_get_begin_state(self, F, begin_state, steps, batch_size))
        shared = {"layout": layout, "valid_length": valid_length}
        left, l_last = l_cell.unroll(length, inputs=steps, begin_state=l_first, merge_outputs=merge_outputs, **shared)
        turned = _reverse_sequences(steps, length, valid_length)
        right, r_last = r_cell.unroll(length, inputs=turned, begin_state=r_first, merge_outputs=False, **shared)
        right = _reverse_sequences(right, length, valid_length)
        if merge := is_merged(left):
            outputs = F.concat(left, F.stack(*right, axis=axis), dim=2, name=f"{self._output_prefix}out")
        else:
            outputs = [
                F.concat(*pair, dim=1, name=f"{self._output_prefix}t{at}") for at, pair in enumerate(zip(left, right))
            ]
        if valid_length is not None:
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, merge)
        return outputs, [*l_last, *r_last]
