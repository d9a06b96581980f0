"""The path by which some programs import the activations."""

# With an `__all__`, the classes would be named after this module, in pickles too.
# ruff: noqa: F401
from oarlock_mx.gluon.nn._activations import ELU, GELU, SELU, Activation, LeakyReLU, PReLU, Swish
