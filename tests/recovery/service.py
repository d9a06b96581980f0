"""A service to break: its server, and the processes of the Ray that it runs on. Only our own children are touched."""

import contextlib
import shutil
import socket
import tempfile
from pathlib import Path

import numpy as np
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

    def submit_script(self, *loops, pause=0.0, workers=1, replicas=1, priority=0):
        """A restartable one, with a context for each of a replica's workers."""
        with tempfile.TemporaryDirectory() as folder:
            script = shutil.copy(Path(jobs.__file__).with_name("restartable.py"), folder)
            arguments = [*loops, "--seeded", "--epochs=6", f"--contexts={workers // replicas}"]
            settings = {"workers": workers, "replicas": replicas, "priority": priority, "env": {"PAUSE": str(pause)}}
            return self.client.submit_script(script, arguments, code_dir=folder, restartable=True, **settings)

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


def until_it_has_stored_an_epoch(job, seconds=200):
    """For a script: returns while it runs, and the server has a checkpoint that it did not have before."""

    def finished():
        status = job.status()
        assert status.state not in ("succeeded", "failed"), status
        return status.last_epoch.epoch if status.last_epoch else 0

    before = finished()
    # An epoch's file is stored before the next has ended.
    eventually(lambda: finished() >= before + 2 and job.status().state == "running", seconds)


def script_weights(job, seconds=300):
    """Of each replica and loop, as bytes."""
    job.wait(timeout=seconds, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        job.download(folder)
        files = sorted(Path(folder).rglob("weights-*.npz"))
        found = {(file.name, name, array.tobytes()) for file in files for name, array in np.load(file).items()}
    assert found
    return found


def story(job):
    events = job.events(follow=False)
    return [f"{event.state}: {event.detail}" for event in events if isinstance(event, oarlock.StateChange)]


def result(job):
    return job.wait(timeout=200, progress=False)
