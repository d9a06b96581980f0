"""Each device's backend."""

import functools
import os

from oarlock_engine.backends.backend import Backend
from oarlock_engine.ir.devices import HOST, CudaDevice, Device
from oarlock_engine.support.errors import EngineError


def backend_for(device: Device) -> Backend:
    setting = os.environ.get("OARLOCK_KERNELS") or "tuned"
    if setting not in ("tuned", "portable"):
        raise EngineError(f"OARLOCK_KERNELS must be 'tuned' or 'portable', not {setting!r}.")
    return tuned_backend(device) if setting == "tuned" else portable_backend(device)


portable_backend = functools.cache(Backend)


@functools.cache
def tuned_backend(device: Device) -> Backend:
    """Each is imported at its first use, since one needs Numba and the other CuPy."""
    if device is HOST:
        from oarlock_engine.backends.cpu.backend import CpuBackend

        return CpuBackend(device)
    if isinstance(device, CudaDevice):
        from oarlock_engine.backends.cuda.backend import CudaBackend

        return CudaBackend(device)
    return portable_backend(device)
