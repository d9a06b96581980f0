"""`mx.contrib.svrg_optimization`: stochastic variance-reduced gradients (Johnson and Zhang, 2013)."""

from oarlock_mx.contrib.svrg_optimization import svrg_module

__all__ = ["svrg_module"]
