"""`mx.notebook`: following a `fit` from a notebook."""

from oarlock_mx.notebook import callback

__all__ = ["callback"]
