"""Seeding the random operators."""

import numbers

from oarlock_engine.randomness import current_stream

__all__ = ["seed"]


def seed(seed_state: int, ctx: object = "all") -> None:
    """Restart the random stream. Every device draws the same numbers from it, so `ctx` changes nothing."""
    if not isinstance(seed_state, numbers.Integral):
        raise ValueError(f"The seed must be an integer, not {seed_state!r}.")
    current_stream().restart(int(seed_state))
