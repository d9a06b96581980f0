"""`mx.rtc` can be imported, but compiles nothing. A custom operator can run a CuPy kernel instead."""

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx._refused import refused as _refused

globals().update(_refused("mx.rtc", "CudaKernel CudaModule"))
__getattr__ = _missing_attribute(__name__)
