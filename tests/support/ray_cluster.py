"""A Ray cluster of several nodes on this machine, and servers as users start them."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time

import oarlock

TOKEN = "a-token-for-tests"


@contextlib.contextmanager
def ray_nodes(*nodes):
    """Gives the address. Each node is a dict of options such as `num_cpus`."""
    with ray_cluster(*nodes) as cluster:
        yield cluster.address


def add_node(cluster, **options):
    return cluster.add_node(include_dashboard=False, object_store_memory=200 * 2**20, **options)


@contextlib.contextmanager
def ray_cluster(*nodes):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for node in nodes:
            add_node(cluster, **node)
        yield cluster
    finally:
        cluster.shutdown()


@contextlib.contextmanager
def served(state, *flags, environment=(("OARLOCK_TOKEN", TOKEN),)):
    """`oarlock serve` on a free port. Gives its process, whose `said()` is its log, and its address."""
    command = [sys.executable, "-m", "oarlock", "serve", "--listen", "127.0.0.1:0", "--state", str(state), *flags]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env={**os.environ, **dict(environment)}, stdout=log, stderr=log)
        process.said = lambda: os.pread(log.fileno(), 2**24, 0).decode()
        try:
            eventually(lambda: process.poll() is not None or "Serving on" in process.said(), 120)
            ready = re.search(r"Serving on (\S+) with", process.said())
            assert ready, process.said()
            yield process, ready[1]
        finally:
            process.terminate()
            process.wait(90)


@contextlib.contextmanager
def served_client(state, *flags, **options):
    with served(state, *flags, **options) as (_, address), oarlock.connect(address, TOKEN) as client:
        yield client


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.05)
