"""`mx.gluon.block`: the classes that layers and models derive from."""

from oarlock_mx.gluon._block import Block
from oarlock_mx.gluon._hybrid import HybridBlock, SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
