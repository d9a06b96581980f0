"""Optimizers, and the `Updater` that keeps their states. The engine does the arithmetic."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.optimizer._base import Optimizer, register
from oarlock_mx.optimizer._base import _RuleOptimizer as _RuleOptimizer
from oarlock_mx.optimizer._tuned import NAG, SGD, Adam, AdamW
from oarlock_mx.optimizer._updater import Updater, get_updater

__all__ = ["NAG", "SGD", "Adam", "AdamW", "Optimizer", "Updater", "create", "get_updater", "register"]

create = Optimizer.create_optimizer
__getattr__ = missing_attribute(__name__)
