"""`mx.mod`: training and predicting with symbols. Each of a module's contexts is a shard."""

from oarlock_mx.module import base_module, bucketing_module, module
from oarlock_mx.module.base_module import BaseModule
from oarlock_mx.module.bucketing_module import BucketingModule
from oarlock_mx.module.module import Module

__all__ = ["BaseModule", "BucketingModule", "Module", "base_module", "bucketing_module", "module"]
