"""What bfloat16 model jobs and scripts ask of an H100, against their budgets: `make gpu-counts`. See docs/gpu.md.

Each row trains in a process of its own, with no kernel choice cached, on the real libraries over the null GPU.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import oarlock_mx as mx
from benchmarks import gpu_scripts, networks
from oarlock_engine.backends.trial import Trial
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.parallel.exchange import SoloExchange
from tests import null_gpu
from tests.support.cardless import ROOT
from tests.support.training import fit

GIB = 2**30
_CONVOLUTIONS, _JOBS_GB = 53, 84.8
"""Of ResNet-50, and what its model job moves."""
_FULL_BATCHES, _SIZES, _SIZES_TO_SETTLE = 6, 50, 5


class Images:
    """Bytes, as `oarlock.sources` gives them to a GPU, with no time spent on decoding."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def read(self, indices, rng):
        return {"data": np.zeros((len(indices), 3, 224, 224), "f"), "softmax_label": np.zeros(len(indices), "f")}

    def _read_for_gpu(self, indices, rng):
        images = ByteImages(np.zeros((len(indices), 224, 224, 3), "uint8"), np.zeros((len(indices), 3, 4), "f"))
        return {"data": images, "softmax_label": np.zeros(len(indices), "f")}


class Scenes:
    """One image a batch, with the sizes that a short side of 600 gives."""

    def __init__(self, sizes):
        self.sizes = sizes

    def __len__(self):
        return len(self.sizes)

    def read(self, indices, rng):
        height, width = self.sizes[indices[0]]
        rows, columns = -(-height // 16), -(-width // 16)
        anchors, boxes = (1, 4 * networks.ANCHORS, rows, columns), (networks.REGIONS, 4 * networks.KINDS)
        shapes = {"data": (1, 3, height, width), "objects_label": (1, networks.ANCHORS * rows * columns)}
        shapes |= {"anchors_target": anchors, "anchors_mask": anchors, "boxes_target": boxes, "boxes_mask": boxes}
        feeds = {name: np.zeros(shape, "f") for name, shape in shapes.items()}
        return feeds | {"im_info": np.array([[height, width, 1]], "f"), "kinds_label": np.zeros(networks.REGIONS, "f")}


def train(net, rows, batch_size, **options):
    """For each step, from one exchange to the next: its work, trials and seconds, and the memory held after it."""
    from null_gpu.card import card

    marks, trials = [], []
    begin_trial = Trial.__init__
    Trial.__init__ = lambda *arguments: trials.append(None) or begin_trial(*arguments)

    class Watching(SoloExchange):
        def pull(self, note=None):
            marks.append((card.work.copy(), len(trials), time.perf_counter(), card.held))
            return super().pull(note)

    marks.append((card.work.copy(), 0, time.perf_counter(), 0))
    # A tuned kernel that gives way warns.
    with mx.gpu(), warnings.catch_warnings(action="error", category=UserWarning):
        settings = {"dtype": "bfloat16", "optimizer_params": {"momentum": 0.9}, "initializer": mx.init.Zero()}
        fit(net, rows, batch_size, exchange=Watching, **settings | options)
    steps = [
        {"work": work, "trials": now[1] - before[1] + work.timings, "seconds": now[2] - before[2], "held": now[3]}
        for before, now in itertools.pairwise(marks)
        for work in [now[0] - before[0]]
    ]
    return steps, card.peak


def figures(step, peak):
    work = step["work"]
    counts = {"launches": work.launches.total(), "graphs": work.graphs, "waits": work.waits}
    sizes = {"GB moved": work.moved.total() / 1e9, "MB to the host": work.downloaded / 1e6}
    sizes |= {"steady GiB": step["held"] / GIB, "peak GiB": peak / GIB}
    details = {name: [work.launches[name], moved / 1e9] for name, moved in work.moved.most_common()}
    return counts | sizes | {"peak over steady": peak / step["held"], "details": details}


def classifier(network, batch_size):
    """Two epochs, each with a short last batch and then validation. The steady step comes before either."""
    rows, held_out = (Images(int(batch_size * (batches + 0.3))) for batches in (_FULL_BATCHES, 1))
    steps, peak = train(network(mx), rows, batch_size, epochs=2, validation=held_out, metrics="accuracy")
    later = steps[1 : _FULL_BATCHES + 1] + steps[_FULL_BATCHES + 2 :]
    first = {
        "first step's launches": steps[0]["work"].launches.total(),
        "later trials": sum(s["trials"] for s in later),
    }
    return figures(steps[_FULL_BATCHES - 1], peak) | first


def detector():
    rng = np.random.default_rng(0)
    lengths = rng.choice(np.arange(600, 1001), _SIZES, replace=False).tolist()
    sizes = [(600, length) if rng.random() < 0.8 else (length, 600) for length in lengths]
    steps, peak = train(networks.faster_rcnn(mx), Scenes(sizes), 1)
    later, largest = steps[_SIZES_TO_SETTLE:], int(np.argmax(lengths))
    # The memory that a size needs grows with its pixels, so flat means no more than the largest size so far explains.
    pixels = np.maximum.accumulate(lengths)
    growth = max(step["held"] / pixels[at] for at, step in enumerate(steps) if at >= _SIZES_TO_SETTLE)
    return figures(steps[max(largest, _SIZES_TO_SETTLE)], peak) | {
        "later trials": sum(step["trials"] for step in later),
        "growth for each pixel": growth / (steps[_SIZES_TO_SETTLE - 1]["held"] / pixels[_SIZES_TO_SETTLE - 1]),
        "growth after the largest size": peak / steps[max(largest, _SIZES_TO_SETTLE - 1)]["held"],
        "host ms for a new size": 1000 * float(np.median([step["seconds"] for step in later])),
    }


def language_model(net, batch_size, length, predicts_words):
    rows = _FULL_BATCHES * batch_size
    tokens, lengths = np.zeros((rows, length), "f"), np.full(rows, length, "f")
    data = {"data": tokens, "sentence": tokens, "length": lengths}
    data = {name: data[name] for name in data if name in net.list_arguments()}
    data["softmax_label"] = tokens if predicts_words else np.zeros(rows, "f")
    metrics = [mx.metric.Perplexity(), mx.metric.Accuracy(-1)]
    steps, peak = train(net, data, batch_size, metrics=metrics, optimizer="adam", optimizer_params={})
    return figures(steps[-1], peak)


def script(make_step, net, **options):
    """A steady step of ResNet-50 at batch 256, and then the read of its metric."""
    from null_gpu.card import card

    images, labels = np.zeros((256, 3, 224, 224), "f"), np.zeros(256, "f")
    with warnings.catch_warnings(action="error", category=UserWarning):
        step, metric = make_step(net, images, labels, mx.init.Zero(), **options)
        for _ in range(_FULL_BATCHES):
            before = card.work.copy()
            step()
    work = card.work - before
    metric.get()
    found = figures({"work": work, "held": card.held}, card.peak)
    in_cudnn = sum(count for name, count in work.launches.items() if name.startswith("cudnn"))
    # The first layer's input needs no gradient.
    return found | {"products not in cuDNN": 3 * _CONVOLUTIONS - 1 - in_cudnn}


ROWS = {
    "VGG-16, batch 128": (lambda: classifier(networks.vgg16, 128), 16, {"later trials": 0}),
    "ResNet-50, batch 256": (
        lambda: classifier(networks.resnet50, 256),
        80,
        {"peak over steady": 1.15, "graphs": 1, "waits": 0, "GB moved": 85, "launches": 652, "later trials": 0},
    ),
    "Faster R-CNN, 50 sizes": (
        detector,
        80,
        {"later trials": 0, "growth for each pixel": 1.05, "growth after the largest size": 1.05},
    ),
    "BERT-base, 32 x 512": (
        lambda: language_model(networks.bert(mx), 32, 512, False),
        80,
        {"launches": 700, "graphs": 1, "waits": 0, "GB moved": 60},
    ),
    "LSTM over 30,000 words, 32 x 35": (
        lambda: language_model(networks.lstm(mx, words=30_000), 32, 35, True),
        80,
        {"graphs": 1, "waits": 0, "MB to the host": 0.1},
    ),
    "ResNet-50, hybridized Gluon": (
        lambda: script(gpu_scripts.gluon_step, gpu_scripts.resnet50(), hybridizes=True),
        80,
        {"graphs": 3, "waits": 0, "GB moved": round(1.1 * _JOBS_GB, 1)},
    ),
    "ResNet-50, imperative Gluon": (
        lambda: script(gpu_scripts.gluon_step, gpu_scripts.resnet50(), hybridizes=False),
        80,
        {"launches": 900, "waits": 0, "products not in cuDNN": 0},
    ),
    "ResNet-50, a script's Module": (
        lambda: script(gpu_scripts.module_step, networks.resnet50(mx)),
        80,
        {"graphs": 1, "waits": 0},
    ),
}
"""How each is counted, the GiB of its card, and the most that its figures may be."""
_DRIVER_GIB = 0.75
"""Taken from each card for CUDA's context and the libraries' code, which the null GPU does not load."""


def count_apart(name):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"NULL_GPU_BYTES": int((ROWS[name][1] - _DRIVER_GIB) * GIB), "XDG_CACHE_HOME": cache}
        command = [sys.executable, "-m", "tests.null_gpu.counts", "--count", name]
        done = subprocess.run(
            command, cwd=ROOT, env=null_gpu.environment(**settings), capture_output=True, text=True, timeout=900
        )
    return done.stderr[-1500:] if done.returncode else json.loads(done.stdout)


def misses(found, budget):
    over = [f"{figure} is {found[figure]:.4g}, over {most}" for figure, most in budget.items() if found[figure] > most]
    return over + ["no graph was launched"] * ("graphs" in budget and not found["graphs"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="A part of the name of the rows to count.")
    parser.add_argument("--kernels", action="store_true", help="List each kernel's launches and GB too.")
    parser.add_argument("--count", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.count:
        print(json.dumps(ROWS[args.count][0]()))
        return
    names, failures = [name for name in ROWS if args.only in name], []
    with ThreadPoolExecutor(2) as threads:
        for name, found in zip(names, threads.map(count_apart, names)):
            _, gibibytes, budget = ROWS[name]
            print(f"\n{name}, on a card of {gibibytes} GiB")
            if isinstance(found, str):
                failures.append(f"{name} did not train:\n{found}")
                continue
            details = found.pop("details")
            for figure, value in found.items():
                print(f"  {figure:32}{value:10.4g}{f'   at most {budget[figure]}' if figure in budget else ''}")
            for kernel, (launches, moved) in details.items() if args.kernels else ():
                print(f"    {kernel[:50]:52}{launches:6}{moved:9.3f}")
            failures += [f"{name}: {miss}." for miss in misses(found, budget)]
    print(f"\n{len(names)} rows counted, {len(failures)} budgets missed.", *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
