"""As in CuPy, `nccl` is no attribute of this package until it has been imported, and `driver` is only an attribute."""

from cupy._memory import MemoryPointer, MemoryPool, using_allocator
from cupy._streams import Device, Event, Graph, Stream, get_current_stream, get_elapsed_time
from cupy.cuda import _driver as driver
from cupy.cuda import compiler, memory, runtime

__all__ = [
    "Device",
    "Event",
    "Graph",
    "MemoryPointer",
    "MemoryPool",
    "Stream",
    "compiler",
    "driver",
    "get_current_stream",
    "get_elapsed_time",
    "memory",
    "runtime",
    "using_allocator",
]
