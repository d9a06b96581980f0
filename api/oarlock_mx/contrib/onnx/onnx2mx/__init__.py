"""The paths by which the ONNX Model Zoo's programs import the importer."""

from oarlock_mx.contrib.onnx.onnx2mx import import_model, import_to_gluon

__all__ = ["import_model", "import_to_gluon"]
