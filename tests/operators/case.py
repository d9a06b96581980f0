"""One line describes an operator's test. Every check in this folder, and the comparison with MXNet, runs on each."""

import dataclasses
import importlib
import pkgutil
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np


@dataclasses.dataclass
class Draw:
    """A recipe for an input. Unless it is `exact`, it takes the dtype under test and its gradient is checked."""

    make: Callable
    exact: bool = False


def spread(shape, low=-2.0, high=2.0):
    """Distinct values that keep clear of zero and of each other, so finite differences meet no kink."""

    def make(rng):
        size = int(np.prod(shape))
        slots = size + size % 2
        steps = rng.permutation(slots)[:size] + rng.uniform(0.2, 0.8, size)
        return (low + (high - low) * steps / slots).reshape(shape)

    return Draw(make)


def positive(shape):
    return spread(shape, 0.3, 2.0)


def indices(shape, count, low=0, dtype="float32"):
    return Draw(lambda rng: rng.integers(low, count, shape).astype(dtype), exact=True)


def given(values, dtype="float32"):
    return Draw(lambda rng: np.array(values, dtype), exact=True)


def heads(shape):
    """The gradient that `run_case` gives a first output, for the objective of a `loss` that uses it."""
    return np.random.RandomState(1).uniform(-1, 1, shape)


class Case:
    """`Case("sum", (2, 3), axis=1)`: an operator, its inputs in order (a shape means `spread`), and its attributes."""

    def __init__(self, op, *inputs, **attributes):
        self.op = op
        self.inputs = [item if isinstance(item, Draw) else spread(item) for item in inputs]
        self.attributes = attributes
        self.is_train = True
        self.objective = None
        self.unlike_mxnet = None
        self.has_mxnet_symbol = True
        self.oracle_dtype = "float32"
        self.is_random = False
        self.tolerance = 1e-4
        self.is_symmetric = False

    def inference(self):
        self.is_train = False
        return self

    def loss(self, objective):
        """Backward gives the gradient of `objective(*inputs)`, a number, and not of the outputs."""
        self.objective = objective
        return self

    def differs(self, reason):
        """MXNet cannot run this case, or gets it wrong."""
        self.unlike_mxnet = reason
        return self

    def without_symbol(self, reason):
        """MXNet cannot even build this node."""
        self.has_mxnet_symbol = False
        return self.differs(reason)

    def without_onednn(self):
        """Compare in float64, which takes MXNet's own kernel: its oneDNN one fails here, or is wrong."""
        self.oracle_dtype = "float64"
        return self

    def random(self):
        """Its values come from our own generator, so only shapes and dtypes are compared with MXNet's."""
        self.is_random = True
        return self

    def symmetric(self):
        """Its input is a symmetric matrix, so its gradient holds only for changes that keep it so."""
        self.is_symmetric = True
        return self

    def within(self, tolerance):
        self.tolerance = tolerance
        return self

    def arrays(self, dtype):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [draw.make(rng) if draw.exact else draw.make(rng).astype(dtype) for draw in self.inputs]

    def __repr__(self):
        attributes = ",".join(f"{key}={value}" for key, value in self.attributes.items())
        return f"{self.op}({attributes}){'' if self.is_train else '-inference'}".replace(" ", "")


def all_cases():
    families = pkgutil.iter_modules([str(Path(__file__).parent / "cases")])
    return [case for family in families for case in importlib.import_module(f"{__package__}.cases.{family.name}").CASES]
