"""`mx.error`: where MXNet 1.7 and later also keep their exceptions."""

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx.base import MXNetError

__all__ = ["InternalError", "MXNetError"]
__getattr__ = _missing_attribute(__name__)


class InternalError(MXNetError):
    """For programs to raise or catch. Oarlock's own errors are plain `MXNetError`s."""
