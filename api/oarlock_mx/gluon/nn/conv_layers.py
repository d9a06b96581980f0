"""The path by which some programs import the convolution and pooling layers."""

# With an `__all__`, the classes would be named after this module, in pickles too.
# ruff: noqa: F401
from oarlock_mx.gluon.nn._activations import Activation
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
