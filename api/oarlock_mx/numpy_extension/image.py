"""`mx.npx.image`: the operators of `mx.nd.image`, and all of `mx.image`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.image import *  # noqa: F403
from oarlock_mx.numpy import _function

globals().update(_function.namespace("npx.image.", __name__))
__getattr__: Any = _calling.missing_attribute(__name__)
