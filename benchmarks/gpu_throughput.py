"""Training speed and peak memory on one GPU, for Oarlock or for PyTorch. It prints one line of JSON.

Both sides train the same network in bfloat16 with float32 weights and SGD with momentum, and both bring each batch from
pinned host memory while the one before it trains. PyTorch runs channels-last, with autocast and cudnn.benchmark.
"""

import argparse
import json
import threading
import time
from pathlib import Path

import networks
import numpy as np

WORK = {"resnet50": ((256, 3, 224, 224), 1000), "resnet20": ((128, 3, 32, 32), 10)}
WARM_UP_STEPS = 8
OPTIMIZER = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}


def oarlock_side(name, images, labels):
    import cupy

    import oarlock_mx as mx
    from oarlock_engine.parallel.exchange import SoloExchange
    from oarlock_jobs.spec import arguments
    from oarlock_jobs.spec.recipe import Settings
    from oarlock_jobs.training.checkpoint_store import CheckpointStore
    from oarlock_jobs.training.trainer import TrainingLoop, gradient_layout

    class SameBatch:
        def __len__(self):
            return len(images) * 10**5

        def read(self, indices, rng):
            return {"data": images, "softmax_label": labels}

    settings = Settings(batch_size=len(images), epochs=1, seed=0, workers=1, shards=1, shuffle=False, dtype="bfloat16")
    options = {"learning_rate": OPTIMIZER["lr"], "momentum": OPTIMIZER["momentum"], "wd": OPTIMIZER["weight_decay"]}
    symbol, device = networks.WORK[name][0](mx), mx.gpu()._device
    recipe = arguments.recipe(symbol, SameBatch(), None, settings, "sgd", options, mx.init.Xavier(), "accuracy")
    layout = gradient_layout(recipe)
    trainer = TrainingLoop(
        recipe, device, SoloExchange(device, layout), lambda report: None, CheckpointStore(Path()), Path()
    )
    batches = trainer._batches(recipe.train, False, 0)

    def details():
        kernels = {f"{operator}: {kernel}": count for (operator, kernel), count in trainer._group.kernels().items()}
        return {"parameters": sum(part.stop - part.start for part in layout.slices.values()), "kernels": kernels}

    def used_bytes():
        free, total = cupy.cuda.Device().mem_info
        return total - free

    return lambda: trainer._train(*next(batches)), device.synchronize, used_bytes, details


def torch_side(name, images, labels, compiled):
    import torch
    import torch_networks

    torch.backends.cudnn.benchmark = True
    model = getattr(torch_networks, name)().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), fused=True, **OPTIMIZER)
    forward = torch.compile(model) if compiled else model
    host, copying = [torch.from_numpy(array).pin_memory() for array in (images, labels)], torch.cuda.Stream()

    def upload():
        with torch.cuda.stream(copying):
            return [array.cuda(non_blocking=True) for array in host]

    upcoming, finished = upload(), []

    def step():
        nonlocal upcoming
        torch.cuda.current_stream().wait_stream(copying)
        batch, upcoming = upcoming, upload()
        for array in batch:
            array.record_stream(torch.cuda.current_stream())
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(forward(batch[0].to(memory_format=torch.channels_last)), batch[1])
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


def measure(side, name, batch, seconds):
    shape, classes = WORK[name]
    rng = np.random.default_rng(0)
    images = rng.standard_normal((batch or shape[0], *shape[1:]), np.float32)
    labels = rng.integers(0, classes, len(images))
    parts = (
        oarlock_side(name, images, labels)
        if side == "oarlock"
        else torch_side(name, images, labels, side == "compiled")
    )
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
    speed = steps * len(images) / (time.perf_counter() - began)
    return {
        "images_per_second": speed,
        "peak_mib": max(used_bytes(), *uses) / 2**20,
        "warm_up_seconds": warm_up,
        **details(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["oarlock", "eager", "compiled"])
    parser.add_argument("network", choices=WORK)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()
    print(json.dumps(measure(args.side, args.network, args.batch, args.seconds)), flush=True)
