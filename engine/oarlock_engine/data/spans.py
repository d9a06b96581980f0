"""Reading many pieces of a file without taking the GIL between them. Importing this loads Numba."""

from typing import Any

import numpy as np
from numba import types

from oarlock_engine.backends.cpu.compiling import compiled

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@compiled
def read_spans(descriptor: Any, offsets: Any, lengths: Any, out: Any) -> bool:
    """Fill `out` with the pieces, one after another. False if any did not come whole."""
    address = np.int64(out.ctypes.data)
    for span in range(len(offsets)):
        if _pread(descriptor, address, lengths[span], offsets[span]) != lengths[span]:
            return False
        address += lengths[span]
    return True
