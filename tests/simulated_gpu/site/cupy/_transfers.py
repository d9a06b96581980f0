"""Copies between host arrays and the NumPy views that stand for device memory."""

import numpy as np

from cupy._memory import is_pinned, poison
from cupy._streams import get_current_stream
from cupy.simulation import HazardError


def _usable(stream):
    stream = stream or get_current_stream()
    if stream._capture is not None:
        raise RuntimeError("The stream is capturing, so transfers to and from the host are disallowed.")
    return stream


def _require_match(values, host):
    if not isinstance(host, np.ndarray):
        raise TypeError(f"The host's side of a transfer must be a numpy.ndarray, not {type(host).__name__}.")
    if host.dtype != values.dtype:
        raise TypeError(f"A transfer cannot convert between {host.dtype} and {values.dtype}.")
    if host.shape != values.shape:
        raise ValueError(f"Shape mismatch: {host.shape} on the host and {values.shape} on the device.")


def upload(values, host, stream=None):
    _require_match(values, host)
    if not values.flags.forc:
        raise RuntimeError("Cannot set to non-contiguous array")
    stream = _usable(stream)
    sent = host.copy()
    # The driver stages pageable memory before it returns, but it reads pinned memory whenever the stream gets there.
    source = host if host.flags.forc and is_pinned(host) else sent

    def arrive():
        if source is not sent and source.tobytes() != sent.tobytes():
            raise HazardError("A pinned buffer was overwritten before the host had waited for its upload.")
        values[...] = sent

    stream._queue.add(arrive)


def download(values, stream, order, out, blocking):
    if out is None:
        out = np.empty_like(values, order=order)
    _require_match(values, out)
    if not out.flags.forc:
        raise RuntimeError("`out` must be contiguous.")
    stream = _usable(stream)
    poison(out)
    stream._queue.add(lambda: np.copyto(out, values))
    # A copy to pageable memory holds the host up, whatever was asked for.
    if blocking or not is_pinned(out):
        stream.synchronize()
    return out
