"""The path by which some programs import the cells."""

from oarlock_mx.rnn._base import BaseRNNCell, RNNParams
from oarlock_mx.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.rnn._containers import BidirectionalCell, SequentialRNNCell
from oarlock_mx.rnn._convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from oarlock_mx.rnn._fused import FusedRNNCell
from oarlock_mx.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
