"""The operators whose names start with an underscore."""

from typing import TYPE_CHECKING

from oarlock_mx._calling import missing_attribute, operator_functions
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.ndarray import invoke

globals().update({f"_{name}": function for name, function in operator_functions(invoke, __name__, "_").items()})
globals()["_contrib_boolean_mask"] = boolean_mask
if TYPE_CHECKING:
    from oarlock_mx._stubs.nd_internal import *  # noqa: F403
else:
    __getattr__ = missing_attribute(__name__)
