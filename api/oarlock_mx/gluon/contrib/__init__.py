"""`mx.gluon.contrib`: of its packages, Oarlock has `nn`."""

from oarlock_mx._absent import absent_module
from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.contrib import nn, rnn

__all__ = ["nn", "rnn"]
globals().update({name: absent_module(f"mx.gluon.contrib.{name}") for name in ("cnn", "data", "estimator")})
__getattr__ = missing_attribute(__name__)
