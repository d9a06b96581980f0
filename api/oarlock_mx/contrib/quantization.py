"""Training scripts import it for an option that they seldom use. Oarlock has no int8 operators."""

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx._refused import refused as _refused

globals().update(
    _refused("mx.contrib.quantization", "calib_graph quantize_graph quantize_model quantize_net quantize_net_v2")
)
__getattr__ = _missing_attribute(__name__)
