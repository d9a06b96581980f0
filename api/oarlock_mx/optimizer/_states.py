"""The bytes of a `.states` file. They hold no pickle, so reading them runs no code.

    file = "OARLOCK-STATES\\0\\0", u32 version, u64 length, JSON of that length, a `.params` list of arrays

In the JSON, None, booleans, numbers and strings stand for themselves, and anything else is `[kind, contents]`.
The versions differ only in what an `Updater` puts there.
"""

import io
import json
import struct
from typing import Any

import numpy as np

from oarlock_engine.formats.params import read_params, write_params
from oarlock_engine.support.errors import FormatError
from oarlock_mx.context import cpu
from oarlock_mx.ndarray.ndarray import NDArray

_HEADER = struct.Struct("<16sIQ")
_MAGIC = b"OARLOCK-STATES\0\0"
_VERSION = 2
_SOURCE = "The file of optimizer states"


def to_bytes(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    text = json.dumps(_encoded(value, arrays)).encode()
    file = io.BytesIO()
    file.write(_HEADER.pack(_MAGIC, _VERSION, len(text)) + text)
    write_params(file, arrays)
    return file.getvalue()


def from_bytes(data: bytes) -> Any:
    """What `to_bytes` was given, with its NDArrays on the host."""
    if len(data) < _HEADER.size or data[: len(_MAGIC)] != _MAGIC:
        raise FormatError("These are not optimizer states: they start with the wrong bytes.")
    _, version, length = _HEADER.unpack_from(data)
    if not 1 <= version <= _VERSION:
        raise FormatError(f"{_SOURCE} has version {version}, and this Oarlock reads 1 to {_VERSION}.")
    end = _HEADER.size + length
    arrays = read_params(io.BytesIO(data[end:]), _SOURCE)
    try:
        return _decoded(json.loads(data[_HEADER.size : end]), arrays)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise FormatError(f"{_SOURCE} is damaged: {error}.") from None


def _encoded(value: Any, arrays: list[np.ndarray]) -> Any:
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case NDArray():
            arrays.append(value.asnumpy())
            return ["ndarray" if value.ndim else "scalar", len(arrays) - 1]
        case np.ndarray():
            arrays.append(value)
            return ["numpy", len(arrays) - 1]
        case tuple() | list():
            return ["tuple" if isinstance(value, tuple) else "list", [_encoded(item, arrays) for item in value]]
        case dict():
            return ["dict", [[_encoded(key, arrays), _encoded(item, arrays)] for key, item in value.items()]]
    raise TypeError(
        f"An optimizer's state cannot be saved with a {type(value).__name__} in it. "
        "Use arrays, numbers, strings and None, in tuples, lists and dicts."
    )


def _decoded(value: Any, arrays: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case ["ndarray", int(position)]:
            return NDArray(arrays[position], cpu())
        case ["scalar", int(position)]:
            return NDArray(arrays[position].reshape(()), cpu())
        case ["numpy", int(position)]:
            return arrays[position]
        case ["tuple", list(items)]:
            return tuple(_decoded(item, arrays) for item in items)
        case ["list", list(items)]:
            return [_decoded(item, arrays) for item in items]
        case ["dict", list(pairs)]:
            return {_decoded(key, arrays): _decoded(item, arrays) for key, item in pairs}
    raise ValueError(f"it holds {str(value)[:40]}")
