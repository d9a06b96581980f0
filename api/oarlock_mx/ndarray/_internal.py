"""The operators whose names start with an underscore."""

import importlib
from typing import TYPE_CHECKING, Any

from oarlock_mx._calling import missing_attribute, operator_functions
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.creation import onehot_encode
from oarlock_mx.ndarray.ndarray import NDArray, invoke

_IMAGE_FUNCTIONS = ("_cvcopyMakeBorder", "_cvimdecode", "_cvimread", "_cvimresize")


def _copyto(data: NDArray, out: NDArray | None = None, name: str | None = None) -> NDArray:
    return data.copyto(data.context if out is None else out)


def _set_value(src: float, out: NDArray, name: str | None = None) -> NDArray:
    out[:] = src
    return out


def _onehot_encode(lhs: NDArray, rhs: NDArray, out: NDArray | None = None, name: str | None = None) -> NDArray:
    """`rhs` gives only the shape."""
    return onehot_encode(lhs, rhs.copy() if out is None else out)


def _image_function(name: str) -> Any:
    if name not in _IMAGE_FUNCTIONS:
        return missing_attribute(__name__)(name)
    # That package needs this one.
    return getattr(importlib.import_module("oarlock_mx.image"), name.removeprefix("_cv"))


globals().update({f"_{name}": function for name, function in operator_functions(invoke, __name__, "_").items()})
globals()["_contrib_boolean_mask"] = boolean_mask
if TYPE_CHECKING:
    from oarlock_mx._stubs.nd_internal import *  # noqa: F403
else:
    __getattr__ = _image_function
