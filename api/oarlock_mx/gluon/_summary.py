"""The table of a block's layers that `Block.summary` prints."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from oarlock_mx.base import RefusedValueError


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_shapes, value))
    return str(getattr(value, "shape", value))


def summarize(root: Any, inputs: Sequence[Any]) -> str:
    """A row for each call of a block that is not just a sequence of others, in the order in which they end."""
    blocks = {id(block): block for _, block in root._blocks()}.values()
    for block in blocks:
        # A SymbolBlock has no layers to hide.
        if getattr(block, "_active", False) and not hasattr(block, "imports"):
            raise RefusedValueError(f"{block.name!r} is hybridized, which hides its layers. Call summary before that.")
    rows: list[tuple[str, str, Any]] = [("Input", _shapes(inputs), 0)]
    used: list[Any] = []

    def note(block: Any, args: Any, outputs: Any) -> None:
        own = list(block._reg_params.values()) or ([] if block._children else list(block.params.values()))
        used.extend(own)
        rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(outputs), _count(own)))

    with contextlib.ExitStack() as hooks:
        for block in blocks:
            if type(block).__name__ not in ("Sequential", "HybridSequential"):
                hooks.enter_context(block.register_forward_hook(note))
        root(*inputs)
    total, unique = _count(used), _count(set(used))
    trainable = _count(parameter for parameter in used if parameter.grad_req != "null")
    heading, *lines = (
        "{:>20}  {:>42} {:>15}".format(*row) for row in [("Layer (type)", "Output Shape", "Param #"), *rows]
    )
    totals = [
        f"Total params: {total}",
        f"Trainable params: {trainable}",
        f"Non-trainable params: {total - trainable}",
        f"Shared params: {total - unique}",
        f"Unique parameters in model: {unique}",
    ]
    return "\n".join(["-" * 80, heading, "=" * 80, *lines, "=" * 80, *totals, "-" * 80])


def _count(parameters: Any) -> int:
    return sum(math.prod(parameter._shape or (0,)) for parameter in parameters)
