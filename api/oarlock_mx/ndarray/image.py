"""Operators on an image of (height, width, channels), or on a batch of them."""

from typing import TYPE_CHECKING

from oarlock_mx import _calling
from oarlock_mx.ndarray.ndarray import invoke as _invoke

_operators = _calling.operator_functions(_invoke, __name__, "_image_")
globals().update(_operators)
__all__ = [*_operators]
if TYPE_CHECKING:
    from oarlock_mx._stubs.nd_image import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__)
