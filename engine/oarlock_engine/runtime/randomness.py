"""Streams of keys for random operators, and seeding users' own generators from them."""

import contextlib
import contextvars
import itertools
import random
import secrets
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.keys import derive_key


class RandomStream:
    """A sequence of keys. With `seeds_user_code`, `np.random` and `random` can be seeded from it."""

    def __init__(self, *words: int, seeds_user_code: bool = False, user_seeds: tuple[int, int] | None = None) -> None:
        """Or those two can be lent to operators, and be seeded for that from `user_seeds`."""
        self._seeds_user_code = seeds_user_code
        self._user_streams = user_seeds and [RandomStream(seed) for seed in user_seeds]
        self.restart(*words)

    def restart(self, *words: int) -> None:
        self._root = derive_key(*words)
        self._draws = itertools.count()

    def state(self) -> tuple[int, int]:
        self.load(state := (self._root, next(self._draws)))
        return state

    def load(self, state: tuple[int, int]) -> None:
        self._root, self._draws = state[0], itertools.count(state[1])

    def next_key(self) -> int:
        return derive_key(self._root, next(self._draws))

    def operator_key(self) -> np.ndarray:
        """The `key` of an imperative call."""
        return np.array([self.next_key()], np.uint64)

    def set_aside(self, count: int) -> "Draws":
        """Its next keys, for a call that may run later or elsewhere."""
        return Draws(tuple(self.next_key() for _ in range(count)))

    def prepare_user_code(self) -> None:
        """Call this before code that may draw from `np.random` or `random`."""
        if self._seeds_user_code:
            key = self.next_key()
            _seed(key, key)

    @contextlib.contextmanager
    def operator_running(self) -> Iterator[None]:
        if not self._user_streams:
            self.prepare_user_code()
            yield
            return
        with generators_kept():
            _seed(*(stream.next_key() for stream in self._user_streams))
            yield


class Draws(NamedTuple):
    """The randomness of one call, decided when the program makes it."""

    keys: tuple[int, ...]
    """Whatever is drawn after these follows from them."""
    user_seeds: tuple[int, int] | None = None
    by_image: bool = False
    """An image operator then takes all the keys, and each image of its batch draws as it would alone."""


class _SetAside(RandomStream):
    def __init__(self, draws: Draws) -> None:
        super().__init__(*draws.keys[-1:], user_seeds=draws.user_seeds)
        self._keys = list(reversed(draws.keys))

    def next_key(self) -> int:
        return self._keys.pop() if self._keys else super().next_key()


class _ByImage(RandomStream):
    def __init__(self, draws: Draws) -> None:
        super().__init__()
        self._given = draws

    def operator_key(self) -> np.ndarray:
        return np.array(self._given.keys, np.uint64)

    def set_aside(self, count: int) -> Draws:
        return self._given


_UNCHANGED = contextlib.nullcontext()


def drawing(draws: Draws | None) -> contextlib.AbstractContextManager[object]:
    return _UNCHANGED if draws is None else drawing_from((_ByImage if draws.by_image else _SetAside)(draws))


def _seed(numpys: int, pythons: int) -> None:
    np.random.seed(divmod(numpys, 2**32))
    random.seed(pythons)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """The program's own draws from `np.random` and `random` go on as if nothing had happened in here."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def generators_digests() -> tuple[int, int]:
    """Of the states of `np.random` and `random`, which it does not move."""
    _, words, position, *_ = np.random.get_state()
    return derive_key(zlib.crc32(words[1:]), position), hash(random.getstate()[1])  # type: ignore[arg-type]


_current = contextvars.ContextVar("random_stream", default=RandomStream(secrets.randbits(64)))  # noqa: B039


def current_stream() -> RandomStream:
    """The stream of the shard that is running, or outside a job the one that `mx.random.seed` restarts."""
    return _current.get()


@contextlib.contextmanager
def drawing_from(stream: RandomStream) -> Iterator[RandomStream]:
    token = _current.set(stream)
    try:
        yield stream
    finally:
        _current.reset(token)
