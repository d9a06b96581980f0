"""`mx.gluon`: models as blocks that own their parameters, trained with autograd."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon import block, contrib, data, loss, model_zoo, nn, parameter, rnn, trainer, utils
from oarlock_mx.gluon.block import Block, HybridBlock, SymbolBlock
from oarlock_mx.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict, tensor_types
from oarlock_mx.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "parameter",
    "rnn",
    "tensor_types",
    "trainer",
    "utils",
]
__getattr__ = missing_attribute(__name__)
