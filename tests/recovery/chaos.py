"""Seeded faults at random moments, on a Ray cluster of three nodes, while jobs and their watchers keep coming.

It fails unless every job ends with the weights and history of an unbroken run, every watcher saw each event once, and
no worker, shared memory or scratch folder is left. A third of the jobs are restartable scripts.
"""

import argparse
import collections
import contextlib
import os
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import oarlock
from oarlock_services.store.state_folder import processes_of
from oarlock_workers.cluster import local_ray
from tests.recovery.service import Service, actors, result, script_weights
from tests.support import jobs
from tests.support.ray_cluster import add_node, eventually, ray_cluster

JOBS_AT_ONCE = 3
PATIENCE = 600
FLAGS = ("--step-deadline=12", "--max-retries=1000")
SCRIPTS = [("twice", 1, 1), ("own_iterator", 2, 1), ("estimator", 1, 1), ("own_loop", 2, 1), ("prefetched", 2, 2)]
"""A loop of tests/support/restartable.py, its workers and its replicas."""


class Chaos:
    def __init__(self, cluster, service, scratch, seed):
        self.cluster, self.service, self.scratch = cluster, service, scratch
        self.random = random.Random(seed)
        self.submitted = []
        self._watchers = ThreadPoolExecutor(1000)

    def unfinished(self):
        statuses = [(job, job.status()) for job, *_ in self.submitted]
        # At once, and not an hour of faults later.
        assert not (failures := [(job.id, status.failure) for job, status in statuses if status.state == "failed"]), (
            failures
        )
        return [job for job, status in statuses if status.state != "succeeded"]

    def submit(self, priority=0, is_script=False):
        if is_script or self.random.random() < 1 / 3:
            loop, workers, replicas = script = self.random.choice(SCRIPTS)
            job = self.service.submit_script(loop, pause=1.5, workers=workers, replicas=replicas, priority=priority)
            self.submitted.append((job, script, self._watchers.submit(self._watch, job)))
            return
        workers, least = self.random.choice([(1, 1), (2, 2), (2, 2), (3, 1)])
        every = self.random.choice([1, 1, 4])
        job = self.service.submit(0.25, workers=workers, min_workers=least, checkpoint_every=every, priority=priority)
        self.submitted.append((job, workers if workers == least else None, self._watchers.submit(self._watch, job)))

    def _watch(self, job):
        """All that one stream gave. It ends early if the job is cancelled."""
        return list(job.events())

    def top_up(self):
        while len(self.unfinished()) < JOBS_AT_ONCE:
            self.submit()

    def wait_for(self, find):
        """The first thing that `find` gives. It looks without pause, since a checkpoint is written in milliseconds."""
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            self.top_up()
            look_until = time.monotonic() + 1
            while time.monotonic() < look_until:
                with contextlib.suppress(OSError):
                    if found := list(find()):
                        return self.random.choice(found)
                time.sleep(0.001)
        raise AssertionError("The jobs are hung.")

    def harm(self, kind, act):
        def find():
            time.sleep(0.1)
            return actors(kind)

        with contextlib.suppress(psutil.NoSuchProcess):
            act(self.wait_for(find))

    def kill_a_worker(self):
        self.harm("Worker", psutil.Process.kill)

    def kill_a_script(self):
        # Chance alone may bring none for minutes.
        if not any(job.status().kind == "script" for job in self.unfinished()):
            self.submit(priority=1, is_script=True)

        def find():
            time.sleep(0.1)
            with contextlib.suppress(psutil.Error):
                return [child for worker in actors("Worker") for child in worker.children()]
            return ()

        with contextlib.suppress(psutil.NoSuchProcess):
            self.wait_for(find).kill()

    def kill_the_kvstore(self):
        self.harm("KVStore", psutil.Process.kill)

    def freeze_a_worker(self):
        self.harm("Worker.", psutil.Process.suspend)

    def freeze_the_kvstore(self):
        self.harm("KVStore", psutil.Process.suspend)

    def kill_workers_as_one_writes_a_checkpoint(self):
        known, looked = [], 0

        def find():
            nonlocal known, looked
            if time.monotonic() - looked > 0.5:
                known, looked = actors("Worker"), time.monotonic()
            return self.scratch.glob("oarlock-attempt-*/checkpoints/writing") if known else ()

        self.wait_for(find)
        for worker in known:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()

    def kill_the_server_as_it_stores_a_checkpoint(self):
        self.wait_for(lambda: self.service.state.glob("uploads/*/*model*"))
        self.kill_the_server()

    def kill_the_server(self):
        self.service.kill()
        self.service.start()

    def stop_the_server(self):
        self.service.start()

    def kill_a_node(self):
        nodes = sorted(self.cluster.worker_nodes, key=lambda node: node.node_id)
        self.cluster.remove_node(self.random.choice(nodes), allow_graceful=False)
        time.sleep(self.random.uniform(0, 8))
        add_node(self.cluster, num_cpus=1)

    def cancel_and_resume(self):
        job = self.wait_for(self.unfinished)
        if job.cancel().state == "cancelled":
            job.resume()

    def preempt(self):
        self.submit(priority=1)


FAULTS = [
    Chaos.kill_a_worker,
    Chaos.kill_a_script,
    Chaos.kill_the_kvstore,
    Chaos.freeze_a_worker,
    Chaos.freeze_the_kvstore,
    Chaos.kill_workers_as_one_writes_a_checkpoint,
    Chaos.kill_the_server_as_it_stores_a_checkpoint,
    Chaos.kill_the_server,
    Chaos.stop_the_server,
    Chaos.kill_a_node,
    Chaos.cancel_and_resume,
    Chaos.preempt,
]


def run(chaos, faults, minutes):
    service, last = chaos.service, time.monotonic() + 60 * minutes
    unbroken = {workers: result(service.submit(workers=workers)) for workers in (1, 2)}
    for loop, workers, replicas in SCRIPTS:
        job = service.submit_script(loop, workers=workers, replicas=replicas)
        unbroken[loop, workers, replicas] = script_weights(job, PATIENCE)
    counts = collections.Counter()
    for number, fault in enumerate(chaos.random.sample(FAULTS * -(-faults // len(FAULTS)), faults), 1):
        chaos.top_up()
        time.sleep(chaos.random.uniform(0, 10))
        print(f"{number:3}  {fault.__name__.replace('_', ' ')}", flush=True)
        fault(chaos)
        counts[fault.__name__] += 1
        if time.monotonic() > last:
            break

    # The kind is one of SCRIPTS, or a model job's workers, or None if it is elastic.
    for job, kind, watcher in chaos.submitted:
        if kind in SCRIPTS:
            assert script_weights(job, PATIENCE) == unbroken[kind], (job.id, kind)
            assert not [line for line in job.logs() if "starts from the beginning" in line.text]
        else:
            trained = job.wait(timeout=PATIENCE, progress=False)
            jobs.assert_same_training(trained, unbroken[kind or 1], 0 if kind else 1e-4)
        seen = watcher.result(PATIENCE)
        assert seen == list(job.events())[: len(seen)]
        assert isinstance(seen[-1], oarlock.StateChange)
        assert seen[-1].state in ("succeeded", "cancelled")
    assert len(service.client.jobs()) == len(chaos.submitted) + len(unbroken)

    # The next worker on a node clears what a killed server left there.
    time.sleep(10)
    result(service.submit(workers=3))
    eventually(lambda: not actors("Worker") + actors("KVStore"))
    eventually(lambda: not list(chaos.scratch.glob("oarlock-attempt-*")))
    assert os.listdir(service.state / "uploads") == []
    restarts = sum(job.status().restarts for job, *_ in chaos.submitted)
    exact = sum(workers is not None for _, workers, _ in chaos.submitted)
    scripts = sum(kind in SCRIPTS for _, kind, _ in chaos.submitted)
    print(f"{counts.total()} faults, {len(chaos.submitted)} jobs ({scripts} of them scripts), {restarts} restarts.")
    print(f"{exact} jobs ended bit-identical to an unbroken run, and the elastic ones within 1e-4.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="make no more faults after so long")
    options = parser.parse_args()
    scratch = local_ray.make_temp_folder(Path("/tmp"))
    local_ray.prepare_environment(scratch)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(ray_cluster(*[{"num_cpus": 1}] * 3))
        flags = ("--ray", cluster.address, "--max-workers=3", *FLAGS)
        service = stack.enter_context(contextlib.closing(Service(state, *flags)))
        try:
            run(Chaos(cluster, service, scratch, options.seed), options.faults, options.minutes)
        except BaseException:
            print(service.process.said()[-6000:])
            raise
        assert not [process for process in processes_of(scratch) if holds_gradients(process)]
    eventually(lambda: not processes_of(scratch), 90)
    print("No process or shared memory is left.")


def holds_gradients(process):
    with contextlib.suppress(OSError):
        return "oarlock-gradients" in Path(f"/proc/{process.pid}/maps").read_text()
    return False


if __name__ == "__main__":
    main()
