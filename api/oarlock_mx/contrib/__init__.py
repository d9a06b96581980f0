"""`mx.contrib`: other names for `mx.nd.contrib` and `mx.sym.contrib`, text, and the first autograd."""

from oarlock_mx._absent import absent_module
from oarlock_mx._calling import missing_attribute
from oarlock_mx.contrib import autograd, io, tensorboard, text
from oarlock_mx.ndarray import contrib as ndarray
from oarlock_mx.symbol import contrib as symbol

__all__ = ["autograd", "io", "nd", "ndarray", "sym", "symbol", "tensorboard", "text"]

nd = ndarray
sym = symbol

_ABSENT = ("amp", "onnx", "quant", "quantization", "tensorrt")
globals().update({name: absent_module(f"mx.contrib.{name}") for name in _ABSENT})
# Toolkits ask whether it has been started, to choose constants that half precision can hold.
globals()["amp"].amp = absent_module("mx.contrib.amp.amp")
globals()["amp"].amp._amp_initialized = False
__getattr__ = missing_attribute(__name__)
