"""A training step in Oarlock, MXNet and PyTorch, in turn. It is part of `make bench`.

Each side runs in its own process and environment, pinned to the same cores. A peer counts at the best of its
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

import frame
import gluon_steps
import networks
import numpy as np
import onnx_steps
import report
import training_steps

WARM_UP_STEPS = 2
LEAST_STEPS = 3
SECONDS_PER_ROUND = 1.0
SGD = {**training_steps.OPTIMIZER, "learning_rate": 1e-5}
"""After a larger update of an untrained ResNet-50, rounding alone sets any two sides apart."""
DISAGREEMENT = 0.1
"""How far outputs may differ, as a share of how far the update moved them."""
COMPILED = "torch.compile"


class Work(NamedTuple):
    title: str
    network: str
    cores: int = 1
    is_gluon: bool = False
    imperative_too: bool = False
    weighs_memory: bool = False
    changing: bool = False
    """Every batch has a shape that no earlier one had."""


WORKS = {
    "mlp": Work("MLP, batch 128, one core", "mlp"),
    "lenet": Work("LeNet, batch 64, one core", "lenet"),
    "resnet20": Work("ResNet-20, batch 64, one core", "resnet20"),
    "resnet50": Work("ResNet-50, batch 8, one core", "resnet50", weighs_memory=True),
    "resnet50-2": Work("ResNet-50, batch 8, two cores", "resnet50", 2, weighs_memory=True),
    "mobilenet": Work("MobileNet, batch 8, one core", "mobilenet"),
    "resnext50": Work("ResNeXt-50, batch 4, one core", "resnext50"),
    "changing": Work("ResNet-50, batch 2, a new size (96 to 160) each step, one core", "resnet50", changing=True),
    "gluon-resnet20": Work("Gluon ResNet-20, batch 64", "resnet20", is_gluon=True, imperative_too=True),
    "transformer": Work("Transformer, 32 x 64 tokens", "transformer", is_gluon=True, imperative_too=True),
    "lstm": Work("LSTM, 32 x 35 tokens", "lstm", is_gluon=True, imperative_too=True),
    "gru": Work("GRU, 32 x 35 tokens", "gru", is_gluon=True),
    "bert": Work("GluonNLP's BERT-base, 4 x 128 tokens", "bert", is_gluon=True),
    "minilm": Work("MiniLM from its ONNX file, 32 x 32 tokens", "minilm", is_gluon=True),
}
PUBLISHED = ["mlp", "lenet", "resnet20", "resnet50", "resnet50-2"]


class Setting(NamedTuple):
    side: str
    options: tuple[str, ...] = ()
    """The keywords of its step that differ from their defaults."""
    engine: str | None = None


def settings_of(work, precision):
    """By the name of the peer that each counts for."""
    has_images = work.network not in ("mlp", "transformer", "lstm", "gru", "bert", "minilm")
    layouts = [(), ("channels_last",)][: 1 + has_images]
    found = {
        "Oarlock": [Setting("Oarlock")],
        "MXNet": [Setting("MXNet"), Setting("MXNet", engine="NaiveEngine")],
        "PyTorch": [Setting("PyTorch", layout) for layout in layouts],
        # Inductor chooses the layout itself.
        COMPILED: [Setting("PyTorch", ("compiles", *layouts[-1]))],
    }
    if work.imperative_too:
        for side in ("Oarlock", "MXNet"):
            found[f"{side}, imperative"] = [each._replace(options=("imperative",)) for each in found[side]]
    if precision == "bfloat16" or work.network == "minilm":
        del found["MXNet"]
    if precision == "bfloat16":
        return {name: [each._replace(options=(*each.options, "bfloat16")) for each in found[name]] for name in found}
    return found


def shapes_of(work):
    """First those of the warm-up steps."""
    if not work.changing:
        return [networks.WORK[work.network][1]] * (WARM_UP_STEPS + 1000)
    sizes = random.Random(0).sample([(height, width) for height in range(96, 160) for width in range(96, 160)], 12)
    return [(2, 3, *size) for size in [(160, 160)] * WARM_UP_STEPS + sizes]


def measure(name, side, *options):
    """In the process of one side."""
    work, keywords = WORKS[name], dict.fromkeys(options, True)
    maker = {"Oarlock": "oarlock_step", "MXNet": "mxnet_step", "PyTorch": "torch_step"}[side]
    if work.is_gluon:
        steps = onnx_steps if work.network == "minilm" else gluon_steps
        step, batch = getattr(steps, maker)(work.network, **keywords), steps.batch_of(work.network)
        outputs = [step(batch, drops=False).tolist() for _ in range(WARM_UP_STEPS)]
        step, batches = functools.partial(step, drops=True), [batch] * 1000
        step(batch)
    else:
        shapes, batch_of = shapes_of(work), functools.lru_cache(1)(training_steps.batch_of)
        step = getattr(training_steps, maker)(work.network, shapes[0], sgd=SGD, **keywords)
        outputs = [step(batch_of(shape)).tolist() for shape in shapes[:WARM_UP_STEPS]]
        batches = map(batch_of, shapes[WARM_UP_STEPS:])
    times = []
    for batch in batches:
        start = time.perf_counter()
        step(batch)
        times.append(1000 * (time.perf_counter() - start))
        if not work.changing and sum(times) > 1000 * SECONDS_PER_ROUND and len(times) >= LEAST_STEPS:
            break
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    print(json.dumps({"times": times, "outputs": outputs, "peak": peak}))


def run(setting, name, instructions):
    cores = sorted(os.sched_getaffinity(0))[: WORKS[name].cores]
    environment = frame.environment_of(setting.side, len(cores), avx2_only=instructions == "avx2")
    done = subprocess.run(
        [frame.PYTHONS[setting.side], __file__, "--measure", name, setting.side, *setting.options],
        env=environment | ({"MXNET_ENGINE_TYPE": setting.engine} if setting.engine else {}),
        capture_output=True,
        text=True,
        timeout=900,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if done.returncode:
        sys.exit(f"{setting} failed on {name}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def check_agreement(name, runs, precision):
    before, after = np.array(next(iter(runs.values()))[0]["outputs"])
    # In bfloat16, rounding moves the outputs further than a small update does.
    scale = np.linalg.norm(after if precision == "bfloat16" else after - before)
    for setting, results in runs.items():
        gap = np.linalg.norm(results[0]["outputs"][-1] - after) / scale
        frame.require_agreement(name, setting, gap, DISAGREEMENT)


def median_time(results):
    return statistics.median(each for result in results for each in result["times"])


def compare(name, rounds, instructions):
    """The rows of one work. The first round picks each peer's setting."""
    work, precision = WORKS[name], "bfloat16" if instructions == "bfloat16" else "float32"
    settings = settings_of(work, precision)
    runs = {setting: [run(setting, name, instructions)] for each in settings.values() for setting in each}
    check_agreement(name, runs, precision)
    best = {peer: min(each, key=lambda setting: median_time(runs[setting])) for peer, each in settings.items()}
    for _ in range(rounds - 1):
        for setting in best.values():
            runs[setting].append(run(setting, name, instructions))

    times = {peer: median_time(runs[setting]) for peer, setting in best.items()}
    imperative = {side: times.pop(f"{side}, imperative") for side in ("Oarlock", "MXNet") if work.imperative_too}
    own, least = times.pop("Oarlock"), {"avx2": 1.1, "bfloat16": 1}.get(instructions, 1.3)
    least = 1 if work.network == "minilm" else least
    manner = {"avx2": "AVX2", "avx512": "AVX-512", "bfloat16": "bfloat16", None: "hybridized" if work.is_gluon else ""}
    title, unjudged = f"{work.title}, {manner[instructions]}".rstrip(", "), [COMPILED] * (precision == "bfloat16")
    yield judged(title, own, times, least, unjudged)
    if imperative:
        peers = times | {"MXNet": imperative["MXNet"]}
        yield judged(f"{work.title}, not hybridized", imperative["Oarlock"], peers, 1.1, [COMPILED])
    if work.weighs_memory and not unjudged:
        # The least of the rounds, since the first may have had to compile its kernels.
        peaks = {peer: min(result["peak"] for result in runs[setting]) for peer, setting in best.items()}
        own, target = peaks.pop("Oarlock"), "no more than the fastest peer"
        yield frame.row(f"{title}: peak memory", "MiB", own, peaks, target, own <= peaks[min(times, key=times.get)])


def judged(title, own, peers, least, unjudged):
    row = frame.row(title, "ms", own, peers, f"{least}x{', of those not compiled' * bool(unjudged)}")
    row["unjudged"] = unjudged
    return row | {"met": report.advantage(row) >= least}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=PUBLISHED, help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    parser.add_argument(
        "--instructions",
        choices=frame.CPU_FLAGS,
        help="hold every side to AVX2, or measure only on a CPU that has AVX-512 or bfloat16",
    )
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"there is no work called {', '.join(sorted(unknown))}; choose from {', '.join(WORKS)}")
    if args.measure:
        measure(*args.measure)
        return

    frame.forget_host_settings()
    rows = []
    for name in args.works:
        if args.instructions and not frame.cpu_has(args.instructions):
            print(f"{name} is left out: this CPU has no {args.instructions}.", file=sys.stderr)
        elif WORKS[name].cores > len(os.sched_getaffinity(0)):
            print(f"{name} is left out: it needs {WORKS[name].cores} cores.", file=sys.stderr)
        else:
            for row in compare(name, args.rounds, args.instructions):
                print(report.line(row), flush=True)
                rows.append(row)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
