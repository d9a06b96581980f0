"""What an imperative call costs when its arrays are too small to matter. It is part of `make bench`."""

import importlib
import os
import statistics
import time

import frame
import numpy as np

ROUNDS, PASSES, DEPTH = 5, 300, 5
CALLS_IN_A_LAYER = 4


def measure(package, cores):
    """In the process of one side: the microseconds for each call of a recorded pass, and its gradient."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    mx, rng = importlib.import_module(package), np.random.default_rng(0)
    data, weight, gain = (mx.nd.array(rng.normal(size=(4, 4))) for _ in range(3))
    weight.attach_grad()
    gain.attach_grad()
    times = []
    for _ in range(PASSES):
        start, x = time.perf_counter(), data
        with mx.autograd.record():
            for _ in range(DEPTH):
                x = mx.nd.tanh(mx.nd.dot(x, weight) * 0.5 + gain)
        x.backward()
        mx.nd.waitall()
        times.append(1e6 * (time.perf_counter() - start) / (DEPTH * CALLS_IN_A_LAYER))
    return statistics.median(times), weight.grad.asnumpy().tolist()


def recorded():
    """With a second core, MXNet computes there while Python goes on."""
    yield _compared("A small imperative call, recorded, with its backward, one core", 1)
    yield _compared("A small imperative call, recorded, with its backward, two cores", 2)


def _compared(work, cores):
    runs = {"Oarlock": [], "MXNet": []}
    for _ in range(ROUNDS):
        for side, package in (("Oarlock", "oarlock_mx"), ("MXNet", "mxnet")):
            runs[side].append(frame.run_side(side, measure, package, cores))
    frame.require_agreement(work, "MXNet", np.abs(np.subtract(*(each[0][1] for each in runs.values()))).max(), 1e-4)
    own, theirs = (statistics.median(time for time, _ in each) for each in runs.values())
    return frame.row(work, "µs", own, {"MXNet": theirs}, "no slower than MXNet's", own <= theirs)


if __name__ == "__main__":
    frame.main(__doc__, {"recorded": recorded})
