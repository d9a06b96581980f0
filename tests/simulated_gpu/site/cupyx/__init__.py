"""A stand-in for CuPy's extensions."""

from cupy._memory import empty_pinned

__all__ = ["empty_pinned"]
