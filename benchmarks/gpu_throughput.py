"""Training speed and peak memory on one GPU, for Oarlock or for PyTorch. It prints one line of JSON.

Both sides train the same network in bfloat16 with float32 weights: by SGD with momentum on images, by Adam on words.
Each batch comes through pinned host memory while the one before it trains, except in Gluon, whose script copies it.
PyTorch runs channels-last, with autocast and cudnn.benchmark. Oarlock runs a model job, or one of three scripts.
"""

import argparse
import json
import threading
import time
from pathlib import Path

import networks
import numpy as np

IMAGES = {"resnet50": ((256, 3, 224, 224), 1000), "resnet20": ((128, 3, 32, 32), 10)}
WORDS = {"bert": ((32, 512), networks.BERT_WORDS), "lstm": ((32, 35), 1000)}
SCRIPTS = ("hybridized", "imperative", "module")
WARM_UP_STEPS = 8
OPTIMIZER = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}
ADAM_RATE = 1e-5


def batch_of(name, rows):
    """The inputs by name, with the labels last."""
    rng, ((usual, *shape), count) = np.random.default_rng(0), (IMAGES | WORDS)[name]
    shape = (rows := rows or usual, *shape)
    if name in IMAGES:
        return {"data": rng.standard_normal(shape, np.float32), "softmax_label": rng.integers(0, count, rows)}
    if name == "lstm":
        return {"data": rng.integers(0, count, shape), "softmax_label": rng.integers(0, count, shape)}
    tokens = {"data": rng.integers(0, count, shape), "sentence": rng.integers(0, 2, shape)}
    # Rows are full, since only one side would skip their padding.
    return tokens | {"length": np.full(rows, shape[1]), "softmax_label": rng.integers(0, 2, rows)}


def _used_bytes():
    import cupy

    free, total = cupy.cuda.Device().mem_info
    return total - free


def script_side(kind, batch):
    import gpu_scripts

    import oarlock_mx as mx

    if kind == "module":
        step, _ = gpu_scripts.module_step(networks.resnet50(mx), *batch.values(), mx.init.Xavier())
    else:
        step, _ = gpu_scripts.gluon_step(
            gpu_scripts.resnet50(), *batch.values(), mx.init.Xavier(), kind == "hybridized"
        )
    return step, mx.gpu()._device.synchronize, _used_bytes, dict


def oarlock_side(name, batch):
    import oarlock_mx as mx
    from oarlock_engine.parallel.exchange import SoloExchange
    from oarlock_jobs.spec import arguments
    from oarlock_jobs.spec.recipe import Settings
    from oarlock_jobs.training.checkpoint_store import CheckpointStore
    from oarlock_jobs.training.trainer import TrainingLoop, gradient_layout

    class SameBatch:
        def __len__(self):
            return rows * 10**5

        def read(self, indices, rng):
            return batch

    rows = len(batch["data"])
    settings = Settings(batch_size=rows, epochs=1, seed=0, workers=1, shards=1, shuffle=False, dtype="bfloat16")
    options = {"learning_rate": OPTIMIZER["lr"], "momentum": OPTIMIZER["momentum"], "wd": OPTIMIZER["weight_decay"]}
    optimizer = ("sgd", options) if name in IMAGES else ("adam", {"learning_rate": ADAM_RATE})
    symbol, device = getattr(networks, name)(mx), mx.gpu()._device
    recipe = arguments.recipe(symbol, SameBatch(), None, settings, *optimizer, mx.init.Xavier(), mx.metric.Accuracy(-1))
    layout = gradient_layout(recipe)
    trainer = TrainingLoop(
        recipe, device, SoloExchange(device, layout), lambda report: None, CheckpointStore(Path()), Path()
    )
    batches = trainer._batches(recipe.train, False, 0)

    def details():
        kernels = {f"{operator}: {kernel}": count for (operator, kernel), count in trainer._group.kernels().items()}
        return {"parameters": sum(part.stop - part.start for part in layout.slices.values()), "kernels": kernels}

    return lambda: trainer._train(*next(batches)), device.synchronize, _used_bytes, details


def torch_side(name, batch, compiled):
    import torch
    import torch_gluon_networks
    import torch_networks

    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if name in IMAGES else torch.preserve_format
    model = getattr(torch_networks if name in IMAGES else torch_gluon_networks, name)().cuda().to(memory_format=layout)
    if name in IMAGES:
        optimizer = torch.optim.SGD(model.parameters(), fused=True, **OPTIMIZER)
    else:
        optimizer = torch.optim.Adam(model.parameters(), ADAM_RATE, fused=True)
    arrays = [np.ascontiguousarray(array.T if name == "lstm" else array) for array in batch.values()]
    forward = torch.compile(model) if compiled else model
    host, copying = [torch.from_numpy(array).pin_memory() for array in arrays], torch.cuda.Stream()

    def upload():
        with torch.cuda.stream(copying):
            return [array.cuda(non_blocking=True) for array in host]

    upcoming, finished = upload(), []

    def step():
        nonlocal upcoming
        torch.cuda.current_stream().wait_stream(copying)
        (first, *others, labels), upcoming = upcoming, upload()
        for array in (first, *others, labels):
            array.record_stream(torch.cuda.current_stream())
        with torch.autocast("cuda", torch.bfloat16):
            scores = forward(first.to(memory_format=layout), *others)
            loss = torch.nn.functional.cross_entropy(scores.flatten(0, -2), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        # As in Oarlock, the host runs one step ahead and no more, or uploads would pile up.
        finished.append(torch.cuda.current_stream().record_event())
        if len(finished) > 1:
            finished.pop(0).synchronize()

    def used_bytes():
        free, total = torch.cuda.mem_get_info()
        return total - free

    def details():
        return {"parameters": sum(parameter.numel() for parameter in model.parameters())}

    return step, torch.cuda.synchronize, used_bytes, details


def measure(side, name, rows, seconds):
    batch = batch_of(name, rows)
    if side in SCRIPTS:
        parts = script_side(side, batch)
    else:
        parts = oarlock_side(name, batch) if side == "oarlock" else torch_side(name, batch, side == "compiled")
    step, synchronize, used_bytes, details = parts
    began = time.perf_counter()
    # The whole card's use, context and tuning included. It is watched only now, since that would slow the timed steps.
    uses, is_warm = [], threading.Event()
    watcher = threading.Thread(
        target=lambda: uses.extend(used_bytes() for _ in iter(lambda: is_warm.wait(0.002), True))
    )
    watcher.daemon = True
    watcher.start()
    for _ in range(WARM_UP_STEPS):
        step()
    synchronize()
    is_warm.set()
    watcher.join()
    warm_up = time.perf_counter() - began
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        step()
        steps += 1
    synchronize()
    speed = steps * len(batch["data"]) / (time.perf_counter() - began)
    return {
        "rows_per_second": speed,
        "peak_mib": max(used_bytes(), *uses) / 2**20,
        "warm_up_seconds": warm_up,
        **details(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["oarlock", *SCRIPTS, "eager", "compiled"])
    parser.add_argument("network", choices=IMAGES | WORDS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()
    if args.side in SCRIPTS and args.network != "resnet50":
        parser.error("The scripts train only resnet50.")
    print(json.dumps(measure(args.side, args.network, args.batch, args.seconds)), flush=True)
