"""`mx.npx.random`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx import random as _classic
from oarlock_mx.numpy import _function


def seed(seed: int, ctx: object = "all") -> None:
    """As `mx.random.seed`."""
    _classic.seed(seed, ctx)


globals().update(_function.namespace("npx.random.", __name__))
__getattr__: Any = _calling.missing_attribute(__name__)
