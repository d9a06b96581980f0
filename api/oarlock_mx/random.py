"""`mx.random`: the seed, and the functions of `mx.nd.random`."""

import numbers

from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx._calling import missing_attribute
from oarlock_mx._placing import forget_user_seeds
from oarlock_mx.ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]
__getattr__ = missing_attribute(__name__)


def seed(seed_state: int, ctx: object = "all") -> None:
    """Restart the random stream. Every device draws the same numbers from it, so `ctx` changes nothing."""
    if not isinstance(seed_state, numbers.Integral):
        raise ValueError(f"The seed must be an integer, not {seed_state!r}.")
    forget_user_seeds()
    current_stream().restart(int(seed_state))
