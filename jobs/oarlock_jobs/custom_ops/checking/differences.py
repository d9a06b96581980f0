"""Finite differences that know how far they can be trusted, in float32 and beside kinks and jumps."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

Terms = Callable[[np.ndarray], np.ndarray]
"""From one input to the float64 terms of a sum. They are subtracted one by one, so those that stay add no rounding."""

_STEPS = (1e-2, 1e-3, 1e-4, 1e-5)
_SAMPLES = 24
_TOLERANCE = 0.005
_GROSSLY = 10


class Slopes(NamedTuple):
    """At some flat `positions` of an input: what backward says, what was measured, and how far off that may be."""

    positions: np.ndarray
    claimed: np.ndarray
    measured: np.ndarray
    doubt: np.ndarray

    @property
    def clear(self) -> np.ndarray:
        """Where a slope stands out from the doubt."""
        return self.doubt < 0.1 * np.abs(self.measured)

    @property
    def scale(self) -> float:
        return float(np.abs(self.measured[self.clear] if self.clear.any() else self.claimed).max())

    @property
    def decided(self) -> np.ndarray:
        return self.doubt <= 0.05 * self.scale

    @property
    def is_flat(self) -> bool:
        return not (np.abs(self.measured) > self.doubt).any()

    def excess(self, factor: float = 1.0) -> np.ndarray:
        """Positive where the claim is not `factor` times the measurement."""
        allowed = self.doubt + _TOLERANCE * (np.abs(self.measured) + 0.2 * self.scale)
        return np.abs(self.claimed - factor * self.measured) - abs(factor) * allowed

    def factor(self) -> float | None:
        """The one number by which the claims differ from the measurements, if there is one."""
        claimed, measured = self.claimed[self.clear], self.measured[self.clear]
        if measured.size < 2 or not (factor := float(claimed @ measured / (measured @ measured))):
            return None
        return factor if (self.excess(factor) <= 0).all() else None


def measure(terms: Terms, values: np.ndarray, gradient: np.ndarray, rounding: float, seed: int) -> Slopes:
    """Half of the samples are where the gradient is largest, since it may be zero nearly everywhere."""
    claimed = gradient.astype(np.float64).ravel()
    shuffled = np.random.default_rng(seed).permutation(values.size)
    largest = shuffled[np.argsort(-np.abs(claimed[shuffled]), kind="stable")[: _SAMPLES // 2]]
    positions = np.concatenate([largest, shuffled[~np.isin(shuffled, largest)]])[:_SAMPLES]
    middle = terms(values)
    found = np.array([_best(list(_estimates(terms, values, middle, at, rounding))) for at in positions])
    return Slopes(positions, claimed[positions], found[:, 0], found[:, 1])


class _Estimate(NamedTuple):
    slope: float
    bend: float
    noise: float


def _estimates(terms: Terms, values: np.ndarray, middle: np.ndarray, at: int, rounding: float) -> Iterator[_Estimate]:
    start = float(values.flat[at])
    for step in _STEPS:
        slopes, noise = [], 0.0
        for direction in (1, -1):
            moved = values.copy()
            moved.flat[at] = start + direction * step * max(1.0, abs(start))
            distance, change = np.float64(moved.flat[at]) - start, terms(moved) - middle
            slopes.append(change.sum() / distance)
            noise += rounding * (np.linalg.norm(middle[change != 0]) + np.abs(middle).max()) / abs(distance)
        # At a kink, any slope between those of its two sides is right.
        yield _Estimate((slopes[0] + slopes[1]) / 2, abs(slopes[0] - slopes[1]) / 2, noise)


def _best(estimates: Sequence[_Estimate]) -> tuple[float, float]:
    """An estimate is also doubted as far as smaller steps contradict it: it may have stepped over a pole.

    The smallest steps are mostly rounding, of which an operator's own sums add more, so those must differ grossly.
    """
    slope, doubt = 0.0, np.inf
    for at, estimate in enumerate(estimates[:-1]):
        contradictions = [
            abs(estimate.slope - finer.slope) - finer.noise * (_GROSSLY if further else 1)
            for further, finer in enumerate(estimates[at + 1 :])
        ]
        own = estimate.bend + estimate.noise + np.max([0, *contradictions])
        if own < doubt:
            slope, doubt = estimate.slope, own
    return slope, doubt
