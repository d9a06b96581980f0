"""The random streams of a restartable script."""

import os
import random
from typing import Any

import numpy as np

from oarlock_engine.ir.keys import derive_key
from oarlock_engine.runtime.randomness import RandomStream, current_stream
from oarlock_mx import _placing

_fresh_seeds = random.Random()


def seed_streams(seed: int, replica: int) -> None:
    """Every attempt then draws the same, so a script that seeds nothing still splits its data as it did before."""
    current_stream().restart(seed, replica, 0)
    RandomStream(seed, replica, 1, seeds_user_code=True).prepare_user_code()
    _fresh_seeds.seed(derive_key(seed, replica, 2))
    # Where `np.random.default_rng()` gets its seed.
    vars(np.random.bit_generator)["randbits"] = _fresh_seeds.getrandbits
    os.register_at_fork(after_in_child=_fresh_seeds.seed)


def streams_state() -> tuple[Any, ...]:
    generators = np.random.get_state(legacy=False), random.getstate(), _fresh_seeds.getstate()
    return current_stream().state(), *generators, dict(_placing._user_seeds)


def load_streams(state: tuple[Any, ...]) -> None:
    own, numpys, pythons, fresh, operators = state
    _placing.forget_user_seeds()
    _placing._user_seeds.update(operators)
    current_stream().load(own)
    np.random.set_state(numpys)
    random.setstate(pythons)
    _fresh_seeds.setstate(fresh)
