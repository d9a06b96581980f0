"""The functions of `mx.np` and `mx.npx`, by family. Importing this defines them all."""

from oarlock_mx.numpy.families import (  # noqa: F401
    creation,
    diagonals,
    editing,
    elementwise,
    extensions,
    indexing,
    joining,
    linalg,
    on_host,
    products,
    random,
    reductions,
    searching,
    shapes,
)
