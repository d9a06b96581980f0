"""A Ray cluster of several nodes on this machine, and servers as users start them."""

import contextlib
import os
import re
import select
import subprocess
import sys
import time

import oarlock

TOKEN = "a-token-for-tests"


@contextlib.contextmanager
def ray_nodes(*nodes):
    """Gives the address. Each node is a dict of options such as `num_cpus`."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for node in nodes:
            cluster.add_node(include_dashboard=False, object_store_memory=200 * 2**20, **node)
        yield cluster.address
    finally:
        cluster.shutdown()


@contextlib.contextmanager
def served(state, *flags, environment=(("OARLOCK_TOKEN", TOKEN),)):
    """`oarlock serve` on a free port. Gives its process and address."""
    command = [sys.executable, "-m", "oarlock", "serve", "--listen", "127.0.0.1:0", "--state", str(state), *flags]
    process = subprocess.Popen(command, env={**os.environ, **dict(environment)}, stderr=subprocess.PIPE, bufsize=0)
    try:
        said = b""
        while not (ready := re.search(rb"Serving on (\S+) with", said)):
            assert select.select([process.stderr], [], [], 120)[0], said
            said += (more := process.stderr.read(4096))
            assert more, said
        yield process, ready[1].decode()
    finally:
        process.terminate()
        process.communicate(timeout=60)


@contextlib.contextmanager
def served_client(state, *flags, **options):
    with served(state, *flags, **options) as (_, address), oarlock.connect(address, TOKEN) as client:
        yield client


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.05)
