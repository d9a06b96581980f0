__all__ = ["CUDADriverError"]


class CUDADriverError(RuntimeError):
    pass
