"""A stand-in for nvmath-python's cuBLAS bindings."""

import enum

__all__ = ["CudaDataType", "bindings"]


class CudaDataType(enum.IntEnum):
    CUDA_R_32F = 0
    CUDA_R_16F = 2
    CUDA_R_16BF = 14


from nvmath import bindings  # noqa: E402 (it needs the enum)
