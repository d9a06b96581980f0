"""`mx.mod`: training and predicting with symbols. Each of a module's contexts is a shard."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.module import base_module, bucketing_module, executor_group, module, python_module, sequential_module
from oarlock_mx.module.base_module import BaseModule
from oarlock_mx.module.bucketing_module import BucketingModule
from oarlock_mx.module.module import Module
from oarlock_mx.module.python_module import PythonLossModule, PythonModule
from oarlock_mx.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
    "base_module",
    "bucketing_module",
    "executor_group",
    "module",
    "python_module",
    "sequential_module",
]
__getattr__ = missing_attribute(__name__)
