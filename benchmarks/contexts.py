"""Scripts with two contexts under `oarlock run`: one worker against two, each with one thread.

What the machine allows is shown by two unrelated processes, each with one context's share of the work.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time

import frame
import numpy as np
from frame import row

STEPS, ROUNDS = 40, 3
DISAGREEMENT = 0.02
"""How far the first ten losses may differ, as a share of how far training moved them."""
SECONDS_TO_WARM_UP = 6


def run(workers, *arguments, copies=1):
    script = frame.ROOT / "benchmarks/context_scripts.py"
    command = [sys.executable, "-m", "oarlock", "run", "--device", "cpu", "--workers", workers, script, *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        options = {"env": environment, "stdout": subprocess.PIPE}
        running = [stack.enter_context(subprocess.Popen([*map(str, command)], **options)) for _ in range(copies)]
        for process in running:
            stack.callback(process.terminate)
        printed = [process.communicate(timeout=frame.SIDE_SECONDS)[0] for process in running]
    if any(process.returncode for process in running):
        sys.exit(f"{arguments[0]} failed on {workers} worker(s).")
    return [json.loads(text.splitlines()[-1]) for text in printed]


def gain(program, title, least, or_near_unrelated=False):
    seconds = {"one": [], "two": [], "unrelated": []}
    for _ in range(ROUNDS):
        (one,), (two,) = run(1, program, 2, STEPS), run(2, program, 2, STEPS)
        own, others = np.array(one["losses"][:10]), two["losses"][:10]
        frame.require_agreement(title, "two workers", np.abs(others - own).max() / np.ptp(own), DISAGREEMENT)
        apart = run(1, program, 1, STEPS, time.time() + SECONDS_TO_WARM_UP, copies=2)
        for side, runs in (("one", [one]), ("two", [two]), ("unrelated", apart)):
            seconds[side] += [each for result in runs for each in result["seconds"]]
    # A shared machine has spells at half speed, which would fall on one side's median and not on another's.
    one, two, unrelated = (statistics.quantiles(each)[0] for each in seconds.values())
    print(f"{title}: {1000 * one:.1f}, {1000 * two:.1f} and {1000 * unrelated:.1f} ms.", file=sys.stderr)
    target = f"at least {least}x" + ", or 90% of the peer's" * or_near_unrelated
    is_met = one / two >= least or (or_near_unrelated and unrelated / two >= 0.9)
    peers = {"two unrelated processes": one / unrelated}
    yield row(f"{title}: gain from one worker to two", "x", one / two, peers, target, is_met)


def calls():
    each = 1e6 * statistics.median(run(2, "calls", 2, STEPS)[0]["losses"])
    yield row("An imperative call on another worker, as the script sees it", "µs", each, {}, "30 µs", each <= 30)


WORKS = {
    "gluon_resnet": functools.partial(gain, "gluon_resnet", "Gluon ResNet-20, hybridized", 1.7, True),
    "gluon_transformer": functools.partial(gain, "gluon_transformer", "Gluon transformer, not hybridized", 1.5),
    "own_module": functools.partial(gain, "own_module", "A module class with a Python operator", 1.5),
    "module_resnet": functools.partial(gain, "module_resnet", "A Module script, ResNet-20", 1.7, True),
    "module_python": functools.partial(gain, "module_python", "A Module script with a Python operator", 1.7, True),
    "calls": calls,
}

if __name__ == "__main__":
    frame.main(__doc__, WORKS)
