"""`mx.rnn`: recurrent cells that build symbols, and the sentences and checkpoints that go with them."""

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx.rnn import rnn_cell
from oarlock_mx.rnn._base import BaseRNNCell, RNNParams, rnn_unroll
from oarlock_mx.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.rnn._checkpoints import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from oarlock_mx.rnn._containers import BidirectionalCell, SequentialRNNCell
from oarlock_mx.rnn._convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from oarlock_mx.rnn._fused import FusedRNNCell
from oarlock_mx.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from oarlock_mx.rnn.io import BucketSentenceIter, encode_sentences

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "BucketSentenceIter",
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
    "do_rnn_checkpoint",
    "encode_sentences",
    "load_rnn_checkpoint",
    "rnn_cell",
    "rnn_unroll",
    "save_rnn_checkpoint",
]

__getattr__ = _missing_attribute(__name__, also_as="rnn")
