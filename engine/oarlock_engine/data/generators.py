"""A NumPy generator for each image of a batch. Making one, or even setting its state, is slow beside a small image."""

from collections.abc import Iterator

import numpy as np

_USUAL_INCREMENT = divmod(np.random.PCG64(0).state["state"]["inc"], 2**64)


class Generators:
    """They share one object, so each is good only until the next is taken."""

    def __init__(self, words: np.ndarray) -> None:
        """A row has the high and low words of PCG64's state, and then those of its increment."""
        self._words = words
        self._rng = np.random.default_rng(0)
        self._state = dict(self._rng.bit_generator.state)

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "Generators":
        """Keys are well mixed, and can be states as they are."""
        words = np.empty((len(keys), 4), np.uint64)
        words[:, :2], words[:, 2:] = keys[:, None], _USUAL_INCREMENT
        return cls(words)

    @classmethod
    def from_seeds(cls, seeds: list[int]) -> "Generators":
        states = (np.random.PCG64(seed).state["state"] for seed in seeds)
        return cls(np.array([divmod(each["state"], 2**64) + divmod(each["inc"], 2**64) for each in states], np.uint64))

    def __getitem__(self, position: int) -> np.random.Generator:
        """At its start."""
        high, low, high_step, low_step = self._words[position].tolist()
        self._state["state"] = {"state": high << 64 | low, "inc": high_step << 64 | low_step}
        self._rng.bit_generator.state = self._state
        return self._rng

    def __iter__(self) -> Iterator[np.random.Generator]:
        return map(self.__getitem__, range(len(self._words)))

    def first_numbers(self, count: int) -> np.ndarray:
        """A row for each, with what its `random(count)` gives."""
        numbers = np.empty((len(self._words), count))
        if numbers.size:
            from oarlock_engine.data.pcg import fill_with_first_numbers

            fill_with_first_numbers(self._words, numbers)
        return numbers
