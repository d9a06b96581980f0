"""The events of an Estimator's loop, and the handlers that come with it."""

from oarlock_mx.gluon.contrib.estimator._checkpoints import CheckpointHandler
from oarlock_mx.gluon.contrib.estimator._events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    EventHandler,
    TrainBegin,
    TrainEnd,
)
from oarlock_mx.gluon.contrib.estimator._logging import LoggingHandler
from oarlock_mx.gluon.contrib.estimator._steps import GradientUpdateHandler, MetricHandler, ValidationHandler
from oarlock_mx.gluon.contrib.estimator._stopping import EarlyStoppingHandler, StoppingHandler

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "EventHandler",
    "GradientUpdateHandler",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
]
