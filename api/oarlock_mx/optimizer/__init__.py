"""Optimizers, and the `Updater` that keeps their states. The engine does the arithmetic."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.optimizer import contrib
from oarlock_mx.optimizer._base import Optimizer, register
from oarlock_mx.optimizer._built_in import (
    DCASGD,
    FTML,
    LAMB,
    LARS,
    LBSGD,
    NAG,
    SGD,
    SGLD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    AdamW,
    Ftrl,
    Nadam,
    RMSProp,
    Signum,
    Test,
    ccSGD,
)
from oarlock_mx.optimizer._updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "contrib",
    "create",
    "get_updater",
    "register",
]

create = Optimizer.create_optimizer
__getattr__ = missing_attribute(__name__, also_as="optimizer")
