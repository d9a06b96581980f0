"""What a `DistributedTrainer` does to each gradient before and after the sum."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT16, is_float
from oarlock_mx.ndarray.ndarray import NDArray


class Compressor:
    """`compress` gives the array to sum, and whatever `decompress` then needs."""

    @staticmethod
    def compress(tensor: NDArray) -> tuple[NDArray, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: NDArray, ctx: Any) -> NDArray:
        return tensor


class NoneCompressor(Compressor):
    """Leaves gradients as they are."""


class FP16Compressor(Compressor):
    """Rounds gradients and their sum to float16."""

    @staticmethod
    def compress(tensor: NDArray) -> tuple[NDArray, Any]:
        return tensor.astype(FLOAT16, copy=False) if is_float(np.dtype(tensor.dtype)) else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: NDArray, ctx: Any) -> NDArray:
        return tensor.astype(ctx, copy=False)


class Compression:
    none = NoneCompressor
    fp16 = FP16Compressor
