"""`mx.gluon.contrib.cnn`: deformable convolutions."""

from oarlock_mx.gluon.contrib.cnn import conv_layers
from oarlock_mx.gluon.contrib.cnn.conv_layers import DeformableConvolution, ModulatedDeformableConvolution

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution", "conv_layers"]
