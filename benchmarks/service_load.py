"""The service under load: how fast it answers with a long queue and many watchers, and its memory for a large upload.

The server is on a Ray of two nodes, and the workers on the other one, so the data goes through all of its way.
"""

import argparse
import contextlib
import multiprocessing
import re
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import oarlock
import oarlock_mx as mx
from oarlock_workers.cluster import local_ray

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.ray_cluster import TOKEN, eventually, ray_nodes, served

NET = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=10), name="softmax")


def watch(address, job_ids):
    """In a process of their own, so that they do not share an interpreter with the calls that are timed."""
    client = oarlock.connect(address, TOKEN)
    threads = [threading.Thread(target=lambda id=id: list(client.job(id).events())) for id in job_ids]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def timed(times, call, *arguments, **options):
    began = time.perf_counter()
    result = call(*arguments, **options)
    times.append(1000 * (time.perf_counter() - began))
    return result


def latency(client, jobs, watchers):
    rng = np.random.default_rng(0)
    small = {"train": (rng.normal(size=(256, 32)), rng.integers(10, size=256)), "batch_size": 32, "metrics": ["acc"]}
    running = client.submit(NET, **small, epochs=10**6, workers=1, shards=1)
    eventually(lambda: running.status().progress, 120)
    # It takes the other worker, so all that follow it wait.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "idle.py").write_text("import time; time.sleep(3600)")
        idle = client.submit_script(Path(folder, "idle.py"), code_dir=folder)
    queued = [client.submit(NET, **small, workers=2) for _ in range(jobs)]
    watched = [running.id] * (watchers // 2) + [job.id for job in queued[: watchers - watchers // 2]]
    watching = multiprocessing.get_context("spawn").Process(target=watch, args=(client.address, watched))
    watching.start()
    time.sleep(5)
    times = {"submit": [], "status": []}
    for _ in range(500):
        queued.append(timed(times["submit"], client.submit, NET, **small, workers=2))
        timed(times["status"], queued[rng.integers(len(queued))].status)
    print(f"With {jobs:,} to {len(queued):,} jobs waiting, one training, and {watchers} watchers:")
    for call, taken in times.items():
        print(f"  {call}: median {np.median(taken):.1f} ms, 99th percentile {np.percentile(taken, 99):.1f} ms")
    for job in (*queued, idle, running):
        job.cancel()
    watching.join(60)


def memory(client, server, gigabytes, folder):
    rows = int(gigabytes * 2**30) // 4096
    data = np.lib.format.open_memmap(folder / "data.npy", "w+", np.float32, (rows, 1024))
    began = time.perf_counter()
    job = client.submit(NET, train=(data, np.arange(rows) % 10), batch_size=4096, workers=2)
    uploaded = time.perf_counter()
    job.wait(progress=False)
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
    print(
        f"{gigabytes:g} GiB went up in {uploaded - began:.0f} s, and on to the workers and through an epoch in ", end=""
    )
    print(f"{time.perf_counter() - uploaded:.0f} s.\nThe server's peak resident memory: {peak / 1000:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--watchers", type=int, default=50)
    parser.add_argument("--gigabytes", type=float, default=2)
    options = parser.parse_args()
    scratch = local_ray.make_temp_folder(Path("/tmp"))
    local_ray.prepare_environment(scratch)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        address = stack.enter_context(ray_nodes({"num_cpus": 0}, {"num_cpus": 2}))
        server, listening = stack.enter_context(served(scratch / "state", "--ray", address))
        client = stack.enter_context(oarlock.connect(listening, TOKEN))
        latency(client, options.jobs, options.watchers)
        memory(client, server, options.gigabytes, scratch)


if __name__ == "__main__":
    main()
