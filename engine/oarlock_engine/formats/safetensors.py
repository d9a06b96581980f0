"""`.safetensors` files, through the package of that name."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from oarlock_engine.ir.arrays import BFLOAT16, as_dtype
from oarlock_engine.support.errors import EngineError, FormatError

SUFFIX = ".safetensors"
_DTYPES: dict[str, Any] = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": BFLOAT16, "BOOL": "?", "U8": "u1"}
_DTYPES |= {"I64": "i8", "I32": "i4", "I16": "i2", "I8": "i1"}


def is_safetensors(start: bytes) -> bool:
    """By a file's first nine bytes: the length of its header, and the brace that opens that."""
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def write_safetensors(file: BinaryIO, contents: Any) -> None:
    if not isinstance(contents, Mapping):
        raise EngineError(f"A {SUFFIX} file holds arrays by name, so it needs a dict and not a list.")
    arrays = {name: np.require(values, as_dtype(values.dtype), "C") for name, values in contents.items()}
    file.write(safetensors.numpy.save(arrays))


def read_safetensors(file: BinaryIO, source: str) -> dict[str, np.ndarray]:
    """By name, in their order."""
    try:
        stored = sorted(safetensors.deserialize(file.read()))
    except safetensors.SafetensorError as error:
        raise FormatError(f"{source} is damaged: {error}.") from None
    if odd := [(name, each["dtype"]) for name, each in stored if each["dtype"] not in _DTYPES]:
        raise FormatError(f"{source} holds {odd[0][0]!r} as {odd[0][1]}, which is not supported.")
    return {name: np.frombuffer(each["data"], _DTYPES[each["dtype"]]).reshape(each["shape"]) for name, each in stored}
