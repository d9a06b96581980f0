"""`mx.gluon.model_zoo`: well-known networks, and where their weights are kept."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
__getattr__ = missing_attribute(__name__)
