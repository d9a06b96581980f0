"""A stand-in for the cuDNN front end: graphs of one convolution."""

from cudnn._graph import Tensor, pygraph
from cudnn._library import (
    Handle,
    backend_version,
    create_handle,
    cudnnGraphNotSupportedError,
    data_type,
    heur_mode,
    numerical_note,
    set_stream,
)

__version__ = "1.35.0+simulated"
__all__ = [
    "Handle",
    "Tensor",
    "backend_version",
    "create_handle",
    "cudnnGraphNotSupportedError",
    "data_type",
    "heur_mode",
    "numerical_note",
    "pygraph",
    "set_stream",
]
