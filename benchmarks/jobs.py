"""Model jobs on a running server: one worker against two, the cost of the job loop, and the time to a first step.

Every side trains the same weights on the same batches, and must show the same loss in each epoch.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import frame
import loops
import networks
import numpy as np
import training_steps
from frame import row, run_side

import oarlock
import oarlock_mx as mx

DISAGREEMENT = 0.05
"""How far losses may differ, as a share of how far training moved them."""
IDLE_SECONDS = 3
"""For a server or a Ray to start the processes that it keeps ready."""
ROUNDS = 2
LAYOUTS = ("NCHW", "NHWC")


def submission(client, network, workers, steps, epochs):
    """A function that submits the job."""
    symbol, values, _ = training_steps.problem(mx, network)
    return functools.partial(
        client.submit,
        symbol,
        train=loops.data_for(network, steps),
        batch_size=networks.WORK[network][1][0],
        epochs=epochs,
        workers=workers,
        shuffle=False,
        params=values,
        optimizer_params=training_steps.OPTIMIZER,
        metrics=["ce", "accuracy"],
    )


def epochs_of(job):
    job.wait(frame.SIDE_SECONDS, progress=False)
    epochs = [event for event in job.events(follow=False) if isinstance(event, oarlock.EpochResult)]
    job.delete()
    return {
        "seconds": [epoch.seconds for epoch in epochs],
        "losses": [epoch.metrics["train"]["cross-entropy"] for epoch in epochs],
    }


@contextlib.contextmanager
def idle_server(workers=2):
    with oarlock.local(workers=workers, device="cpu") as client:
        time.sleep(IDLE_SECONDS)
        yield client


def ddp(workers, *work):
    ranks = run_side("PyTorch", loops.torch_loop, *work, copies=workers)
    return {"seconds": ranks[0]["seconds"], "losses": np.mean([rank["losses"] for rank in ranks], 0)}


def trained(submit):
    epochs = epochs_of(submit())
    # The server now replaces the job's processes, which must not slow the next side.
    time.sleep(IDLE_SECONDS)
    return epochs


def in_turn(title, sides, rounds):
    """By side and number of workers, the median seconds of its epochs, without the first of each run."""
    seconds = {key: [] for key in sides}
    for _ in range(rounds):
        runs = {key: run() for key, run in sides.items()}
        for (side, workers), run in runs.items():
            own = np.array(runs["Oarlock", workers]["losses"])
            frame.require_agreement(title, side, np.abs(run["losses"] - own).max() / np.ptp(own), DISAGREEMENT)
            seconds[side, workers] += run["seconds"][1:]
    return {key: statistics.median(taken) for key, taken in seconds.items()}


def one_worker_to_two(title, network, steps, epochs, has_torch):
    work = (network, steps, epochs)
    runners = {
        "Oarlock": lambda workers: trained(submission(client, network, workers, steps, epochs)),
        "MXNet": lambda workers: run_side("MXNet", loops.mxnet_loop, workers, *work),
    }
    if has_torch:
        runners |= {layout: lambda workers, last=layout == "NHWC": ddp(workers, last, *work) for layout in LAYOUTS}
    with idle_server() as client:
        # A side's two runs follow each other, since the machine's speed drifts.
        sides = {(side, count): functools.partial(run, count) for side, run in runners.items() for count in (1, 2)}
        seconds = in_turn(title, sides, ROUNDS)
    rows = steps * networks.WORK[network][1][0]
    alone, rates = ({side: rows / seconds[side, count] for side in runners} for count in (1, 2))
    for each in (alone, rates) if has_torch else ():
        each["PyTorch DDP"] = max(each.pop(layout) for layout in LAYOUTS)
    gains = {side: rate / alone[side] for side, rate in rates.items()}
    gain, rate = gains.pop("Oarlock"), rates.pop("Oarlock")
    yield row(f"{title}: gain from one worker to two", "x", gain, gains, "at least 1.7x", gain >= 1.7)
    target = ("at least DDP's", rate >= rates["PyTorch DDP"]) if has_torch else ()
    yield row(f"{title}, two workers", "images/s" if has_torch else "rows/s", rate, rates, *target)


def loop_overhead():
    with idle_server() as client:
        for title, network, steps in (("LeNet", "lenet", 30), ("ResNet-20", "resnet20", 3)):
            sides = {
                ("Oarlock", 1): functools.partial(trained, submission(client, network, 1, steps, 7)),
                ("bare loop", 1): functools.partial(run_side, "Oarlock", loops.oarlock_loop, network, steps, 7),
            }
            own, bare = (1000 * seconds / steps for seconds in in_turn(title, sides, ROUNDS).values())
            work = f"{title}: a model job's step, with two metrics"
            yield row(work, "ms", own, {"bare loop": bare}, "under 5% more", own < 1.05 * bare)


def first_step():
    def timed(submit):
        began = time.perf_counter()
        job = submit()
        next(event for event in job.events() if isinstance(event, oarlock.Progress))
        return {"seconds": time.perf_counter() - began, "loss": epochs_of(job)["losses"][0]}

    def median(runs):
        return statistics.median(run["seconds"] for run in runs)

    on_idle, on_busy = [], []
    with oarlock.local(workers=2, device="cpu") as client:
        submit = submission(client, "lenet", 2, 1, 1)
        timed(submit)
        for _ in range(3):
            time.sleep(IDLE_SECONDS + 1)
            on_idle.append(timed(submit))
            on_busy.append(timed(submit))
    theirs = run_side("PyTorch", loops.ray_train_starts, "lenet", 2, 2, 1)
    frame.require_agreement("the first step", "Ray Train", abs(theirs[0]["loss"] - on_idle[0]["loss"]), 1e-4)
    for when, own in (("idle server", median(on_idle)), ("straight after another job", median(on_busy))):
        work = f"Submit to first step, two workers, {when}"
        yield row(work, "s", own, {"Ray Train": min(run["seconds"] for run in theirs)}, "under 3 s", own < 3)


def demo_starts():
    """When `oarlock demo` submitted its job and made its first step, and whether it told of a wait."""
    from oarlock import _demo, _display

    marks, show = {"told": False}, _display.Display.show

    def noting(display, at, event):
        marks.setdefault("submitted", at.timestamp())
        marks["told"] |= isinstance(event, oarlock.Waiting)
        if isinstance(event, oarlock.Progress):
            marks.setdefault("stepped", at.timestamp())
        show(display, at, event)

    _display.Display.show = noting
    with tempfile.TemporaryDirectory() as folder:
        _demo.run_demo(2, "cpu", Path(folder))
    return marks


def cold_start():
    def run(cache):
        code = "import jobs, json; print('\\n' + json.dumps(jobs.demo_starts()))"
        paths = os.pathsep.join(filter(None, [str(frame.ROOT / "benchmarks"), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache, "PYTHONPATH": paths}
        began = time.time()
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=frame.SIDE_SECONDS
        )
        if done.returncode:
            sys.exit(f"The demo failed:\n{done.stderr[-4000:]}")
        marks = json.loads(done.stdout.splitlines()[-1])
        return {**marks, "whole": marks["stepped"] - began, "job": marks["stepped"] - marks["submitted"]}

    cold, warm = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(run(cache))
            warm.append(run(cache))
    if any(each["told"] for each in warm):
        sys.exit("The demo told of compiling, though its kernels were in the cache.")
    whole, job, cached = (
        statistics.median(each[key] for each in runs) for runs, key in ((cold, "whole"), (cold, "job"), (warm, "whole"))
    )
    yield row("Cold start: from `oarlock demo` to its first step", "s", whole, None, "under 10 s", whole < 10)
    yield row("Cold start: of that, from the submit on", "s", job)
    yield row("From `oarlock demo` to its first step, with its kernels cached", "s", cached)


WORKS = {
    "resnet20": functools.partial(one_worker_to_two, "ResNet-20, batch 64", "resnet20", 10, 4, has_torch=True),
    "python": functools.partial(one_worker_to_two, "A pure-Python operator", "python", 20, 4, has_torch=False),
    "overhead": loop_overhead,
    "start": first_step,
    "cold": cold_start,
}

if __name__ == "__main__":
    frame.main(__doc__, WORKS)
