"""The exception that the API raises, and the type tuples that old programs test against."""

import numpy as np

from oarlock_engine.errors import EngineError

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

MXNetError = EngineError
string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (int, float, np.generic)
