"""The functions of `mx.np` and `mx.npx`, by family. Importing this defines them all."""

from oarlock_mx.numpy.families import creation, elementwise, products, reductions, shapes  # noqa: F401
