"""A service to break: its server, and the processes of the Ray that it runs on. Only our own children are touched."""

import contextlib
import socket

import psutil

import oarlock
from tests.support import jobs
from tests.support.ray_cluster import TOKEN, eventually, served


class Service:
    """A server that comes back on the same port and state folder, and a client that outlives it."""

    def __init__(self, state, *flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.state = state
        self._flags = ("--listen", self.address, "--dashboard", "127.0.0.1:0", *flags)
        self._running = contextlib.ExitStack()
        self.start()
        self.client = oarlock.connect(self.address, TOKEN)

    def start(self):
        self._running.close()
        self.process, _ = self._running.enter_context(served(self.state, *self._flags))

    def kill(self):
        self.process.kill()
        self.process.wait(10)

    def submit(self, step_seconds=0.0, **changes):
        symbol, settings = jobs.recoverable_job(step_seconds)
        return self.client.submit(symbol, **settings | {"workers": 2, "checkpoint_every": 3} | changes)

    def close(self):
        self.client.close()
        self._running.close()


def actors(kind, under=None):
    """The live processes of "Worker" or "KVStore" actors, the oldest first."""
    found = []
    for process in psutil.Process(under).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"ray::{kind}"):
                found.append(process)
    return sorted(found, key=lambda process: process.pid)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def until_it_has_checkpointed(job, seconds=120):
    """Returns while it runs, and is past a checkpoint that it had not reached before."""
    before = job.status().checkpoint_step

    def is_past():
        status = job.status()
        assert status.state not in ("succeeded", "failed"), status
        return status.state == "running" and status.checkpoint_step > before

    eventually(is_past, seconds)


def story(job):
    events = job.events(follow=False)
    return [f"{event.state}: {event.detail}" for event in events if isinstance(event, oarlock.StateChange)]


def result(job):
    return job.wait(timeout=200, progress=False)
