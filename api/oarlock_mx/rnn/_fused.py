"""A stack of layers as one `RNN` node."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_mx import ndarray as nd
from oarlock_mx import symbol as sym
from oarlock_mx._fused_layout import GATES, FusedLayout
from oarlock_mx.initializer import FusedRNN
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams, Step, Weights, take
from oarlock_mx.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.rnn._containers import BidirectionalCell, SequentialRNNCell
from oarlock_mx.rnn._modifiers import DropoutCell
from oarlock_mx.rnn._sequences import as_asked, as_merged, time_axis
from oarlock_mx.symbol.symbol import Symbol


class FusedRNNCell(BaseRNNCell):
    """`dropout` acts between layers. `unroll` gives the last states only with `get_next_state`."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        if mode not in GATES:
            raise ValueError(f"mode must be one of {', '.join(GATES)}, not {mode!r}.")
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._layout = FusedLayout(num_hidden, num_layers, mode, bidirectional)
        self._num_hidden, self._dropout, self._get_next_state = num_hidden, dropout, get_next_state
        self._parameter = self.params.get("parameters", init=FusedRNN(None, *self._layout, forget_bias))

    @property
    def state_info(self) -> list[Any]:
        shape = (self._layout.layers * len(self._layout.directions), 0, self._num_hidden)
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(2 if self._layout.mode == "lstm" else 1)]

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        raise NotImplementedError("A FusedRNNCell cannot take a single step. Use unroll, or the cell from unfuse().")

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()

        def swapped(sequence: Symbol) -> Symbol:
            return sym.swapaxes(sequence, dim1=0, dim2=time_axis(layout)) if time_axis(layout) else sequence

        outputs, *states = sym.RNN(
            swapped(as_merged(inputs, length, layout)),
            self._parameter,
            *(self.begin_state() if begin_state is None else begin_state),
            state_size=self._num_hidden,
            num_layers=self._layout.layers,
            mode=self._layout.mode,
            bidirectional=self._layout.bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=f"{self._prefix}rnn",
        )
        for state in states:
            state._set_attr(__layout__="LNC")
        return as_asked(swapped(outputs), length, layout, merge_outputs), states

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights = dict(args)
        views = self._layout.views(take(weights, str(self._parameter.name)))
        return weights | {self._prefix + name: view.copy() for name, view in views.items()}

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights = dict(args)
        parts = {name: take(weights, self._prefix + name) for name in self._layout.shapes(0)}
        for name, shape in self._layout.shapes(next(iter(parts.values())).shape[-1]).items():
            if parts[name].shape != shape:
                raise ValueError(f"{self._prefix + name!r} has shape {parts[name].shape}, but the cell needs {shape}.")
        return weights | {str(self._parameter.name): nd.concatenate([part.reshape(-1) for part in parts.values()])}

    def unfuse(self) -> SequentialRNNCell:
        """Ordinary cells that compute the same, and that read the same unpacked weights."""
        stack = SequentialRNNCell()
        for layer in range(self._layout.layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, prefix=f"{self._prefix}_dropout{layer - 1}_"))
            cells = [self._plain_cell(f"{self._prefix}{direction}{layer}_") for direction in self._layout.directions]
            joined = f"{self._prefix}bi_l{layer}_"
            stack.add(BidirectionalCell(cells[0], cells[1], output_prefix=joined) if cells[1:] else cells[0])
        return stack

    def _plain_cell(self, prefix: str) -> BaseRNNCell:
        mode = self._layout.mode
        if mode.startswith("rnn_"):
            return RNNCell(self._num_hidden, mode.removeprefix("rnn_"), prefix)
        return (LSTMCell if mode == "lstm" else GRUCell)(self._num_hidden, prefix)
