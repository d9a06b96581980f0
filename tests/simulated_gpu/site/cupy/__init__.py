"""A strict stand-in for CuPy that computes on the host. See tests/simulated_gpu/__init__.py."""

import numpy as _numpy

from cupy import _creation, _indexing, _mathematics, _shaping, _ufuncs, cuda, fft, lib, linalg, simulation
from cupy._array import ndarray
from cupy._kernels.raw_kernel import RawKernel
from cupy._memory import get_default_memory_pool

__version__ = "14.0.0+simulated"

_SAME_AS_NUMPY = """
    bool_ broadcast_shapes dtype e finfo float16 float32 float64 floating iinfo inf int8 int16 int32 int64 integer intp
    issubdtype nan newaxis pi promote_types uint8 uint16 uint32 uint64
"""
_OFFERED = {name: getattr(_numpy, name) for name in _SAME_AS_NUMPY.split()} | _ufuncs.UFUNCS
for _module in (_creation, _indexing, _mathematics, _shaping):
    _OFFERED |= {name: getattr(_module, name) for name in _module.__all__}
globals().update(_OFFERED)

__all__ = ["RawKernel", "cuda", "fft", "get_default_memory_pool", "lib", "linalg", "ndarray", "simulation"]
__all__ += _OFFERED


def __getattr__(name):
    raise AttributeError(f"The simulated cupy has no {name!r}. If real CuPy has it, add it in tests/simulated_gpu.")
