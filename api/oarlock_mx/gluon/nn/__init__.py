"""`mx.gluon.nn`: the layers."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.block import Block, HybridBlock, SymbolBlock
from oarlock_mx.gluon.nn import activations, basic_layers, conv_layers  # noqa: F401 (MXNet's paths)
from oarlock_mx.gluon.nn._activations import ELU, GELU, SELU, Activation, LeakyReLU, PReLU, Swish
from oarlock_mx.gluon.nn._containers import HybridLambda, HybridSequential, Lambda, Sequential
from oarlock_mx.gluon.nn._dense import Dense, Dropout, Embedding, Flatten
from oarlock_mx.gluon.nn._normalization import BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm
from oarlock_mx.gluon.nn._windows import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
    ReflectionPad2D,
)

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "BatchNormReLU",
    "Block",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GroupNorm",
    "HybridBlock",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "PReLU",
    "ReflectionPad2D",
    "Sequential",
    "Swish",
    "SymbolBlock",
]
__getattr__ = missing_attribute(__name__)
