"""Checking optimizers against each other, and random generators against their distributions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_mx.ndarray.creation import array
from oarlock_mx.test_utils._comparing import compare_ndarray_tuple


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Assert that one step of each gives the same weights. Given a list of shapes, `opt2` updates all in one call.

    `opt1` gets dense arrays, whatever the storage types.
    """
    shapes = shape if isinstance(shape, list) else [shape] * ntensors
    values = [np.random.uniform(size=(2, *each)) for each in shapes]
    if g_stype != "default":
        for pair in values:
            pair[1, np.random.rand(pair.shape[1]) < 0.5] = 0
    results = []
    for optimizer, together in ((opt1, False), (opt2, isinstance(shape, list) or ntensors > 1)):
        weights, grads = ([array(pair[which], dtype=dtype) for pair in values] for which in (0, 1))
        if optimizer is opt2:
            weights, grads = [each.tostype(w_stype) for each in weights], [each.tostype(g_stype) for each in grads]
        states = [optimizer.create_state_multi_precision(index, weight) for index, weight in enumerate(weights)]
        columns = (list(range(len(shapes))), weights, grads, states)
        for arguments in [columns] if together else zip(*columns):
            optimizer.update_multi_precision(*arguments)
        results.append((weights, states if compare_states else None))
    compare_ndarray_tuple(results[0], results[1], rtol, atol)


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Equally likely intervals of the distribution whose quantile function is `ppf`, and their probabilities."""
    edges = [ppf(index / nbuckets) for index in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def chi_square_check(
    generator: Callable[[int], Any], buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Any, Any]:
    """The p-value, and the counts found and expected. A bucket is a value, or an interval without its upper end."""
    from scipy.stats import chi2

    samples = np.asarray(generator(nsamples), np.float64)
    inside = ((samples >= b[0]) & (samples < b[1]) if np.ndim(b) else samples == b for b in buckets)
    found, expected = np.array([mask.sum() for mask in inside]), nsamples * np.asarray(probs, np.float64)
    return float(chi2.sf(np.sum((found - expected) ** 2 / expected), len(buckets) - 1)), found, expected


def verify_generator(
    generator: Callable[[int], Any],
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Assert that a share `success_rate` of `nrepeat` chi-square tests pass, and return their p-values."""
    p_values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(p > alpha for p in p_values) < nrepeat * success_rate:
        raise AssertionError(f"The samples do not follow the distribution: the p-values are {p_values}.")
    return p_values


def mean_check(generator: Callable[[int], Any], mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the samples' mean is within three standard errors of `mu`."""
    return bool(abs(np.mean(np.asarray(generator(nsamples), np.float64)) - mu) < 3 * sigma / nsamples**0.5)


def var_check(generator: Callable[[int], Any], sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the variance of normal samples is within three standard errors of `sigma`²."""
    variance = np.var(np.asarray(generator(nsamples), np.float64), ddof=1)
    return bool(abs(variance / sigma**2 - 1) < 3 * (2 / (nsamples - 1)) ** 0.5)
