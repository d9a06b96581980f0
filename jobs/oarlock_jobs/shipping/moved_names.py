"""Loading the pickles of jobs that a release has stored, which name classes and functions by where they then were.

Whoever moves or renames something that such a pickle can hold adds it here. The stored fixtures show what is missed.
"""

import pickle
from typing import Any, BinaryIO

_MODULES = {
    "oarlock_mx._data": "oarlock_engine.data",
    "oarlock_mx._function_ops": "oarlock_jobs.custom_ops.functions",
    "oarlock_mx._op_check": "oarlock_jobs.custom_ops.checking",
    "oarlock_mx._jobs.arrival": "oarlock_jobs.shipping.arrival",
    "oarlock_mx._jobs.prediction": "oarlock_jobs.prediction",
    "oarlock_mx.optimizer._adaptive": "oarlock_mx.optimizer._built_in",
    "oarlock_mx.optimizer._descending": "oarlock_mx.optimizer._built_in",
    "oarlock_mx.optimizer._tuned": "oarlock_mx.optimizer._built_in",
    "oarlock_engine.arrays": "oarlock_engine.ir.arrays",
    "oarlock_engine.devices": "oarlock_engine.ir.devices",
    "oarlock_engine.errors": "oarlock_engine.support.errors",
    "oarlock_engine.graph": "oarlock_engine.ir.graph",
}
"""Each with the modules inside it."""
_CLASSES = {
    ("oarlock_engine.data.images", "ImageRecords"): "RecordedImages",
    ("oarlock_mx.image._augmenters", "Recipe"): "DescribedStep",
    ("oarlock_mx.gluon.data.vision.transforms", "_turn_hue"): "RandomHue",
}
"""By their present module, and their old name."""


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        for old, new in _MODULES.items():
            if module == old or module.startswith(f"{old}."):
                module = new + module.removeprefix(old)
        return super().find_class(module, _CLASSES.get((module, name), name))


def load(file: BinaryIO) -> Any:
    return Unpickler(file).load()
