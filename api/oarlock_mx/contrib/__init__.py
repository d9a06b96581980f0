"""`mx.contrib`: other names for `mx.nd.contrib` and `mx.sym.contrib`, mixed precision, text, and the first autograd."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.contrib import amp, autograd, io, onnx, quantization, tensorboard, text
from oarlock_mx.ndarray import contrib as ndarray
from oarlock_mx.symbol import contrib as symbol

__all__ = ["amp", "autograd", "io", "nd", "ndarray", "onnx", "quantization", "sym", "symbol", "tensorboard", "text"]

nd = ndarray
sym = symbol
quant = quantization
__getattr__ = missing_attribute(__name__)
