"""`mx.gluon.contrib`: further layers, cells and datasets, and a training loop."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.contrib import cnn, data, estimator, nn, rnn

__all__ = ["cnn", "data", "estimator", "nn", "rnn"]
__getattr__ = missing_attribute(__name__)
