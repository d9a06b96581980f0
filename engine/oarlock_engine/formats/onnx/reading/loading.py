"""An ONNX file, checked and with its external data."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.formats.onnx import package
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, DType
from oarlock_engine.support.errors import FormatError

_LARGEST_FILE = 2**31


def load_model(path: str | os.PathLike[str]) -> Any:
    """Without its external data, which `values_of` reads."""
    onnx = package("onnx")
    from google.protobuf.message import DecodeError

    with open(path, "rb") as file:
        refuse_lfs_pointer(file.read(64), os.fspath(path))
        if file.seek(0, os.SEEK_END) > _LARGEST_FILE:
            raise FormatError(f"{path} is not an ONNX model: it is over 2 GiB.")
        file.seek(0)
        try:
            model = onnx.ModelProto.FromString(file.read())
        except DecodeError:
            raise FormatError(f"{path} is not an ONNX model, or is damaged or cut short.") from None
    if not model.graph.output or not model.opset_import:
        raise FormatError(f"{path} is not an ONNX model, or is cut short: it has no outputs, or names no opset.")
    return model


def opset_of(model: Any) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def dtype_of(number: int) -> DType:
    onnx = package("onnx")
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        raise FormatError(f"{number} names no type of tensor.") from None
    if dtype not in FLAG_OF_DTYPE:
        raise FormatError(f"the type {onnx.TensorProto.DataType.Name(number).lower()} is not supported.")
    return dtype


def values_of(tensor: Any, folder: Path | None) -> np.ndarray:
    """`folder` is the model's."""
    onnx, dtype = package("onnx"), dtype_of(tensor.data_type)
    try:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        where = {each.key: each.value for each in tensor.external_data}
        count, offset = int(np.prod(tensor.dims, dtype=object)), int(where.get("offset", 0))
        path = _inside(folder, where["location"], tensor.name)
        if min(count, offset) < 0 or offset + count * dtype.itemsize > path.stat().st_size:
            raise FormatError(f"{where['location']} is too short for {tensor.name!r}.")
        return np.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"the tensor {tensor.name!r} is damaged: {error}.") from None


def _inside(folder: Path | None, location: str, name: str) -> Path:
    """A model must not be able to read other files of the user's into its weights."""
    if folder is None:
        raise FormatError(f"{name!r} is in another file, so the model must be given by its path.")
    path = (folder / location).resolve()
    # A model hub's cache links each of a model's files to a folder of blobs.
    if os.path.isabs(location) or ".." in Path(location).parts or not any(map(path.is_relative_to, _homes(folder))):
        raise FormatError(f"{name!r} is said to be in {location!r}, which lies outside the model's folder.")
    if not path.is_file():
        raise FormatError(f"{name!r} is in {location!r}, which is not beside the model.")
    return path


def _homes(folder: Path) -> list[Path]:
    real = folder.resolve()
    return [real, *(parent.parent / "blobs" for parent in real.parents if parent.name == "snapshots")]
