"""Importing this gives the real CuPy, with the null card beneath it."""

from null_gpu import bindings, kernels

from tests.support.cardless import import_real

bindings.redirect()
kernels.watch(import_real("cupy", __file__))
