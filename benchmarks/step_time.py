"""A training step in Oarlock, MXNet and PyTorch, in turn. It is part of `make bench`.

Each side runs in its own process and environment, pinned to the same cores. A peer counts at the better of its two
settings. All must agree on their outputs after an update, which tests their gradients too.
"""

import argparse
import functools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
import training_steps

ROOT = Path(__file__).parents[1]
WARM_UP_STEPS = 2
LEAST_STEPS = 3
SECONDS_PER_ROUND = 1.0
SGD = {**training_steps.OPTIMIZER, "learning_rate": 1e-5}
"""After a larger update of an untrained ResNet-50, rounding alone sets any two sides apart."""
DISAGREEMENT = 0.1
"""How far outputs may differ, as a share of how far the update moved them."""


class Work(NamedTuple):
    title: str
    network: str
    cores: int = 1
    least_speeds: tuple[float, float] | None = None
    """The target, as multiples of MXNet's speed and of PyTorch's."""
    weighs_memory: bool = False
    changing: bool = False
    """Every batch has a shape that no earlier one had."""


WORKS = {
    "mlp": Work("MLP, batch 128, one core", "mlp", 1, (1.3, 1)),
    "lenet": Work("LeNet, batch 64, one core", "lenet", 1, (1.3, 1)),
    "resnet20": Work("ResNet-20, batch 64, one core", "resnet20", 1, (1, 1)),
    "resnet50": Work("ResNet-50, batch 8, one core", "resnet50", 1, (0.9, 0.9), weighs_memory=True),
    "resnet50-2": Work("ResNet-50, batch 8, two cores", "resnet50", 2, (0.9, 0.9), weighs_memory=True),
    "mobilenet": Work("MobileNet, batch 8, one core", "mobilenet"),
    "resnext50": Work("ResNeXt-50, batch 4, one core", "resnext50"),
    "changing": Work("ResNet-50, batch 2, a new size (96 to 160) each step, one core", "resnet50", changing=True),
}

_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""PyTorch allocates at every step, and would otherwise pay for fresh pages each time."""

SETTINGS = {
    "oarlock": ("Oarlock", training_steps.oarlock_step, {}),
    "mxnet": ("MXNet", training_steps.mxnet_step, {}),
    "mxnet-naive": ("MXNet", training_steps.mxnet_step, {"MXNET_ENGINE_TYPE": "NaiveEngine"}),
    "torch": ("PyTorch", training_steps.torch_step, _KEEP_FREED_MEMORY),
    "torch-nhwc": ("PyTorch", functools.partial(training_steps.torch_step, channels_last=True), _KEEP_FREED_MEMORY),
}
"""Whose setting each is, how its step is made, and its environment."""


def shapes_of(work):
    """First those of the warm-up steps."""
    if not work.changing:
        return [networks.WORK[work.network][1]] * (WARM_UP_STEPS + 1000)
    sizes = random.Random(0).sample([(height, width) for height in range(96, 160) for width in range(96, 160)], 12)
    return [(2, 3, *size) for size in [(160, 160)] * WARM_UP_STEPS + sizes]


def measure(setting, work):
    """In the process of one side."""
    shapes, batch_of = shapes_of(work), functools.lru_cache(1)(training_steps.batch_of)
    step = SETTINGS[setting][1](work.network, shapes[0], sgd=SGD)
    outputs = [step(batch_of(shape)).tolist() for shape in shapes[:WARM_UP_STEPS]]
    times = []
    for batch in map(batch_of, shapes[WARM_UP_STEPS:]):
        start = time.perf_counter()
        step(batch)
        times.append(1000 * (time.perf_counter() - start))
        if not work.changing and sum(times) > 1000 * SECONDS_PER_ROUND and len(times) >= LEAST_STEPS:
            break
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    print(json.dumps({"times": times, "outputs": outputs, "peak": peak}))


def run(setting, name, pythons):
    side, _, environment = SETTINGS[setting]
    cores = sorted(os.sched_getaffinity(0))[: WORKS[name].cores]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(len(cores)))
    done = subprocess.run(
        [pythons[side], __file__, "--setting", setting, name],
        env={**os.environ, **threads, **environment, "MXNET_SUBGRAPH_VERBOSE": "0"},
        capture_output=True,
        text=True,
        timeout=600,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if done.returncode:
        sys.exit(f"{setting} failed on {name}:\n{done.stderr}")
    return json.loads(done.stdout)


def check_agreement(name, runs):
    before, after = np.array(runs["oarlock"][0]["outputs"])
    for setting, results in runs.items():
        gap = np.linalg.norm(results[0]["outputs"][-1] - after) / np.linalg.norm(after - before)
        if not gap < DISAGREEMENT:
            sys.exit(f"On {name}, {setting} and Oarlock differ by {gap:.1%} of what an update changes.")


def median_time(results):
    return statistics.median(each for result in results for each in result["times"])


def compare(name, pythons, rounds):
    """The rows of one work. The first round picks each peer's setting."""
    work = WORKS[name]
    runs = {setting: [run(setting, name, pythons)] for setting in SETTINGS}
    check_agreement(name, runs)
    best = {
        side: min((each for each in runs if SETTINGS[each][0] == side), key=lambda each: median_time(runs[each]))
        for side in pythons
    }
    for _ in range(rounds - 1):
        for setting in best.values():
            runs[setting].append(run(setting, name, pythons))

    times = {side: median_time(runs[setting]) for side, setting in best.items()}
    own, target, met = times.pop("Oarlock"), None, None
    if work.least_speeds:
        mxnet, torch = work.least_speeds
        target = f"{mxnet}x the faster peer's speed" if mxnet == torch else f"{mxnet}x MXNet's speed, and PyTorch's"
        met = times["MXNet"] >= mxnet * own and times["PyTorch"] >= torch * own
    yield {"work": work.title, "unit": "ms", "oarlock": own, "peers": times, "target": target, "met": met}
    if work.weighs_memory:
        # The least of the rounds, since Oarlock's first may have had to compile its kernels.
        peaks = {side: min(result["peak"] for result in runs[setting]) for side, setting in best.items()}
        own, target = peaks.pop("Oarlock"), "no more than the faster peer"
        met = own <= peaks[min(times, key=times.get)]
        title = f"{work.title}: peak memory"
        yield {"work": title, "unit": "MiB", "oarlock": own, "peers": peaks, "target": target, "met": met}


def table_line(row):
    peers = [f"{value:.1f} ({value / row['oarlock']:.2f}x)" for value in row["peers"].values()]
    verdict = f"{row['target']}: {'met' if row['met'] else 'MISSED'}" if row["target"] else ""
    return "| " + " | ".join([row["work"], row["unit"], f"{row['oarlock']:.1f}", *peers, verdict]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"{', '.join(WORKS)} or all; by default, those with a target")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    parser.add_argument("--mxnet-python", default=ROOT / ".venv-oracle/bin/python")
    parser.add_argument("--torch-python", default=ROOT / ".venv-torch/bin/python")
    parser.add_argument("--setting", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = list(WORKS) if args.works == ["all"] else args.works or [n for n in WORKS if WORKS[n].least_speeds]
    if unknown := set(names) - set(WORKS):
        parser.error(f"there is no work called {', '.join(sorted(unknown))}; choose from {', '.join(WORKS)}")
    if args.setting:
        measure(args.setting, WORKS[names[0]])
        return

    pythons = {"Oarlock": sys.executable, "MXNet": args.mxnet_python, "PyTorch": args.torch_python}
    print("| work | unit | Oarlock | MXNet | PyTorch | target |\n|---|---|---|---|---|---|")
    rows = []
    for name in names:
        if WORKS[name].cores > len(os.sched_getaffinity(0)):
            print(f"{name} is left out: it needs {WORKS[name].cores} cores.", file=sys.stderr)
            continue
        for row in compare(name, pythons, args.rounds):
            print(table_line(row), flush=True)
            rows.append(row)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
