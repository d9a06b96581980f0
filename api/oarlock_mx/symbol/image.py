"""Operators on an image of (height, width, channels), or on a batch of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock_mx import _calling
from oarlock_mx.symbol.symbol import compose as _compose


def _apply(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Its nodes are named without the prefix."""
    return _compose(name, args, kwargs, name.removeprefix("_image_"))


_operators = _calling.operator_functions(_apply, __name__, "_image_")
globals().update(_operators)
__all__ = [*_operators]
if TYPE_CHECKING:
    from oarlock_mx._stubs.sym_image import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__)
