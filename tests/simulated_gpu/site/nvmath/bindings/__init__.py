from nvmath.bindings import cublas

__all__ = ["cublas"]
