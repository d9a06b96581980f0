"""`mx.npx`: what a network needs beside `mx.np`. Its functions are in `numpy/families/extensions.py`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from oarlock_mx.ndarray import waitall
from oarlock_mx.numpy import _function
from oarlock_mx.numpy_extension import image, random, utils
from oarlock_mx.numpy_extension.utils import load, save
from oarlock_mx.util import get_cuda_compute_capability, is_np_array, is_np_shape, reset_np, set_np

_functions = _function.namespace("npx.", __name__)
globals().update(_functions)
__all__ = [
    "Context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "get_cuda_compute_capability",
    "gpu",
    "gpu_memory_info",
    "image",
    "is_np_array",
    "is_np_shape",
    "load",
    "num_gpus",
    "random",
    "reset_np",
    "save",
    "set_np",
    "utils",
    "waitall",
    *_functions,
]
__getattr__: Any = _calling.missing_attribute(__name__)
