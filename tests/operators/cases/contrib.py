import numpy as np

from tests.operators.case import Case, given, heads, positive, spread

ONLY_ON_GPU = "MXNet has it only on a GPU"
EVENTS = [
    given([[0.5, 0, 1], [0, 2, 0.25]]),
    given([[0.5, 1, 0.25, 2], [1.5, 0.5, 9, 9]]),
    given([[0, 2, 0, 0], [1, 1, 7, 7]], "int32"),
    given([4, 2]),
    given([5, 3]),
]


def hawkes(background, alpha, beta, state, lags, marks, lengths, ends):
    """From the definition: the logarithms of the intensity at the events, less its integral."""
    totals = []
    for own, start, waits, kinds, count, end in zip(background, state, lags, marks, lengths.astype(int), ends):
        times, kinds = np.cumsum(waits[:count], dtype=float), kinds[:count]
        total = -np.sum(own * end + alpha * start * (1 - np.exp(-beta * end)))
        for time, kind in zip(times, kinds):
            earlier = times[(times < time) & (kinds == kind)]
            memory = start[kind] * np.exp(-beta[kind] * time) + np.exp(-beta[kind] * (time - earlier)).sum()
            total += np.log(own[kind] + alpha[kind] * beta[kind] * memory)
            total -= alpha[kind] * (1 - np.exp(-beta[kind] * (end - time)))
        totals.append(total)
    return np.sum(totals * heads(len(totals)))


def sparseness(data, moving):
    """Every example gets the whole derivative by the moving mean, of which it makes up a twelfth."""
    mean = 0.75 * moving + 0.25 * data.mean(axis=0)
    return np.sum(data * heads(data.shape)) - 12 * 0.5 * np.sum(0.2 * np.log(mean) + 0.8 * np.log(1 - mean))


CASES = [
    Case("_contrib_fft", (2, 5)).differs(ONLY_ON_GPU),
    Case("_contrib_ifft", (2, 1, 3, 8), compute_size=64).differs(ONLY_ON_GPU),
    Case("_contrib_count_sketch", (2, 4), given([[0, 2, 2, 4]]), given([[1, -1, 1, -1]]), out_dim=5).differs(
        ONLY_ON_GPU
    ),
    Case("_contrib_hawkesll", positive((2, 3)), spread((3,), 0.1, 0.9), positive((3,)), *EVENTS).loss(hawkes),
    Case(
        "IdentityAttachKLSparseReg",
        *(spread((3, 4), 0.1, 0.9), spread((4,), 0.3, 0.6)),
        sparseness_target=0.2,
        penalty=0.5,
        momentum=0.75,
    )
    .loss(sparseness)
    .without_symbol("MXNet takes no symbol for the state; test_contrib_operators.py compares it"),
]
