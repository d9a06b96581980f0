"""`mx.library` can be imported, but loads nothing: Oarlock has no C interface."""

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx._refused import refused as _refused

globals().update(_refused("mx.library", "load"))
__getattr__ = _missing_attribute(__name__)
