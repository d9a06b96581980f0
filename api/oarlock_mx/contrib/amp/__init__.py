"""`mx.contrib.amp`: automatic mixed precision, for training with Gluon and for converting trained models."""

from oarlock_mx.contrib.amp import amp, lists, loss_scaler  # noqa: F401
from oarlock_mx.contrib.amp.amp import *  # noqa: F403
