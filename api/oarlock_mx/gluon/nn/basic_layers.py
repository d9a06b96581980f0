"""The path by which some programs import the containers, and the dense and normalizing layers."""

# With an `__all__`, the classes would be named after this module, in pickles too.
# ruff: noqa: F401
from oarlock_mx.gluon.block import Block, HybridBlock
from oarlock_mx.gluon.nn._activations import Activation
from oarlock_mx.gluon.nn._containers import HybridLambda, HybridSequential, Lambda, Sequential
from oarlock_mx.gluon.nn._dense import Dense, Dropout, Embedding, Flatten
from oarlock_mx.gluon.nn._normalization import BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm
