from cupy._shaping import as_strided

__all__ = ["as_strided"]
