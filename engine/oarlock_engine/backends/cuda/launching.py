"""Building our CUDA sources, and launching their kernels on the current stream."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from oarlock_engine.backends.kernel import Work
from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType, Spec

SOURCES = Path(__file__).with_name("sources")
OPTIONS = ("--std=c++17",)
THREADS = 256
"""In every block; common.cu says the same."""
_MOST_BLOCKS = 4096
_WIDEST_ACCESS = 16
_HASH_CONSTANTS = ("GOLDEN_GAMMA", "FIRST_MULTIPLIER", "SECOND_MULTIPLIER")

TUNED_DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
C_TYPES: dict[DType, str] = {
    FLOAT32: "float",
    FLOAT16: "float16",
    BFLOAT16: "bfloat16",
    np.dtype("float64"): "double",
    np.dtype("uint8"): "unsigned char",
    np.dtype("int8"): "signed char",
    np.dtype("int16"): "short",
    np.dtype("int32"): "int",
    np.dtype("int64"): "long long",
    np.dtype("bool"): "bool",
}


@functools.cache
def _read(name: str) -> str:
    return (SOURCES / f"{name}.cu").read_text()


@functools.cache
def assemble(*names: str, text: Any = "", **macros: Any) -> str:
    """The named sources and then `text`, after common.cu. A macro may be a dtype, a bool, an integer or C."""
    if "draws" in names:
        macros |= {name: f"{getattr(keys, name)}ull" for name in _HASH_CONSTANTS}
    values = {key: C_TYPES[value] if isinstance(value, np.dtype) else value for key, value in macros.items()}
    defines = [f"#define {key} {int(value) if isinstance(value, bool) else value}" for key, value in values.items()]
    return "\n".join([_read("common"), *defines, *map(_read, names), text])


@functools.cache
def _function(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=OPTIONS)


def launch(source: str, name: str, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> Work:
    """A Python int or bool is passed as an `int` and a float as a `float`. Pass `np.int64` for an `int64`."""
    plain = {bool: np.int32, int: np.int32, float: np.float32}
    typed = tuple(plain[type(value)](value) if type(value) in plain else value for value in arguments)
    return functools.partial(_function(source, name), grid, block, typed)


def launch_over(count: int, source: str, name: str, *arguments: Any) -> Work:
    """For a kernel that covers `count` items with FOR_EACH."""
    return launch(source, name, (min(max(-(-count // THREADS), 1), _MOST_BLOCKS),), (THREADS,), *arguments)


def lanes_for(length: int, arrays: Sequence[Array | Spec]) -> int:
    """How many elements can move at a time, along runs of `length`."""
    return math.gcd(length, _WIDEST_ACCESS // max(array.dtype.itemsize for array in arrays))


class Columns:
    """The launch shapes of columns.cu, for a channels-last array."""

    _BLOCKS = 1024
    """Enough to fill any card. It does not depend on the card, so neither does the order of a sum."""
    _ROWS_PER_THREAD = 8
    _FINISHING_WIDTH = 8

    def __init__(self, spec: Spec, channels: int) -> None:
        self.channels = channels
        self.rows = np.int64(spec.size // channels)
        self.lanes = lanes_for(channels, [spec])
        packs = channels // self.lanes
        width = min(1 << (packs - 1).bit_length(), 32)
        self._block, across = (width, THREADS // width), -(-packs // width)
        self.parts = max(1, min(self._BLOCKS // across, int(self.rows) // (self._block[1] * self._ROWS_PER_THREAD)))
        self._grid = (across, self.parts)
        self.partials = Spec((self.parts, 2, channels), FLOAT32)

    def over_rows(self, source: str, name: str, *arguments: Any) -> Work:
        return launch(source, name, self._grid, self._block, *arguments, self.rows, self.channels)

    def over_channels(self, source: str, name: str, *arguments: Any) -> Work:
        width = self._FINISHING_WIDTH
        return launch(source, name, (-(-self.channels // width),), (width, THREADS // width), *arguments)
