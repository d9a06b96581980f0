"""The path by which some programs import the activations."""

from oarlock_mx.gluon.nn._activations import ELU, GELU, SELU, Activation, LeakyReLU, PReLU, Swish

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]
