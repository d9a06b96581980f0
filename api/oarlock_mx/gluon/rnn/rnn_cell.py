"""`mx.gluon.rnn.rnn_cell`: the cells, and the private helpers with which programs write their own."""

from oarlock_mx.gluon.parameter import tensor_types
from oarlock_mx.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, _get_begin_state
from oarlock_mx.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.gluon.rnn._containers import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
    _cells_begin_state,
    _cells_state_info,
)
from oarlock_mx.gluon.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from oarlock_mx.gluon.rnn._sequences import _format_sequence, _mask_sequence_variable_length, _reverse_sequences

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
    "_cells_begin_state",
    "_cells_state_info",
    "_format_sequence",
    "_get_begin_state",
    "_mask_sequence_variable_length",
    "_reverse_sequences",
    "tensor_types",
]
