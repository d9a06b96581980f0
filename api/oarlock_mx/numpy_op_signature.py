"""From the name of one of MXNet's operators for NumPy to the function that stands for it."""

from typing import Any

from oarlock_mx import numpy, numpy_extension


def _get_builtin_op(op_name: str) -> Any:
    """None unless it starts with `_np_` or `_npx_`. What follows may start with a module, as in `_np_linalg_norm`."""
    family, _, name = op_name.removeprefix("_").partition("_")
    if (module := {"np": numpy, "npx": numpy_extension}.get(family)) is None:
        return None
    inner, _, rest = name.partition("_")
    if inner in ("linalg", "random", "image"):
        module, name = getattr(module, inner), rest
    if not hasattr(module, name):
        raise ValueError(f"{module.__name__} has no function for the operator {op_name}.")
    return getattr(module, name)
