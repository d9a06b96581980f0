"""How far one result is from another."""

import math

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array
from oarlock_engine.ir.devices import Device

_COMPARED_AT_A_TIME = 2**22


def relative_error(device: Device, actual: Array, expected: Array, least_scale: float = 0.0) -> float:
    """The norm of the error over that of `expected`, which may be on the host, and counts only where it is finite.

    It is NaN or infinite if `actual` is not finite there too. Values are taken to be of at least `least_scale`.
    """
    xp, error, norm = device.xp, 0.0, 0.0
    with device.active():
        actual, expected = actual.reshape(-1), expected.reshape(-1)
        for start in range(0, actual.size, _COMPARED_AT_A_TIME):
            part = slice(start, start + _COMPARED_AT_A_TIME)
            wanted = device.take(expected[part]).astype(np.float64)
            finite = xp.isfinite(wanted)
            wanted = xp.where(finite, wanted, 0)
            difference = xp.where(finite, actual[part].astype(FLOAT32), 0) - wanted
            squares = device.to_host(xp.stack([xp.square(difference).sum(), xp.square(wanted).sum()]))
            error, norm = error + squares[0], norm + squares[1]
    # The floor forgives noise around zero.
    return math.sqrt(error / max(norm, actual.size * least_scale**2, 1e-6))
