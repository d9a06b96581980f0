"""`mx.contrib.onnx`, the older place of `mx.onnx`."""

from oarlock_mx.contrib.onnx import onnx2mx
from oarlock_mx.onnx import export_model, get_model_metadata, import_model, import_to_gluon

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon", "onnx2mx"]
