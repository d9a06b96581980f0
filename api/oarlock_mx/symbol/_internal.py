"""The operators whose names start with an underscore."""

from oarlock_mx._calling import missing_attribute, operator_functions
from oarlock_mx.symbol.symbol import compose

globals().update({f"_{name}": function for name, function in operator_functions(compose, __name__, "_").items()})
__getattr__ = missing_attribute(__name__)
