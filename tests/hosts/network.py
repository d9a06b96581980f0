"""Hosts made of Linux namespaces. Each has its own network, processes, name and home, and none has a route out."""

import contextlib
import itertools
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.ray_cluster import eventually

BOOT = """
hostname "$1"
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs "$HOME"
mkdir "$TMPDIR"
printf '%s\\n' "127.0.0.1 localhost" "$2 $1" > "$HOME/.hosts"
mount --bind "$HOME/.hosts" /etc/hosts
echo up
# As process 1, this shell reaps orphans. It ends, and the host with it, when the tests do, however they do.
cat
"""


def why_not_here():
    if os.geteuid() != 0:
        return "only root can make network namespaces"
    if missing := [tool for tool in ("ip", "unshare", "nsenter", "openssl") if not shutil.which(tool)]:
        return f"{', '.join(missing)} not found: install iproute2, util-linux and openssl"
    trial = "ip link add name near type veth peer name far && mount -t tmpfs tmpfs /dev/shm"
    tried = subprocess.run(
        ["unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", trial], capture_output=True, text=True
    )
    return f"namespaces are not allowed here: {tried.stderr.strip()}" if tried.returncode else None


def why_no_shaping():
    trial = "tc qdisc add dev lo root tbf rate 1gbit burst 1mb limit 1mb"
    tried = subprocess.run(["unshare", "--net", "sh", "-c", trial], capture_output=True, text=True)
    return f"a link cannot be given a rate here: {tried.stderr.strip()}" if tried.returncode else None


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, timeout=30)


class Host:
    """Every host's home has the same path, as on real ones, but its own files. Temporary files are kept there too."""

    def __init__(self, name, address, home, cleanup):
        self.name, self.address, self._cleanup = name, address, cleanup
        self.namespace = f"oarlock-{name}-{secrets.token_hex(3)}"
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": home,
            "TMPDIR": f"{home}/tmp",
            # Ray would take a minute to give up a silent node, and as long again for a silent head.
            "RAY_health_check_timeout_ms": "5000",
            "RAY_health_check_failure_threshold": "2",
            "RAY_gcs_rpc_server_reconnect_timeout_s": "20",
        }
        ip("netns", "add", self.namespace)
        cleanup.callback(ip, "netns", "delete", self.namespace)
        ip("-n", self.namespace, "link", "set", "lo", "up")
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc"]
        boot = ["ip", "netns", "exec", self.namespace, *apart, "bash", "-ec", BOOT, "boot", name, address]
        machine = subprocess.Popen(boot, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(machine.communicate, timeout=60)
        assert machine.stdout.readline() == b"up\n"
        self._first_process = psutil.Process(machine.pid).children()[0]
        self.home = Path(f"/proc/{self._first_process.pid}/root{home}")

    def _command(self, script):
        entering = ["nsenter", f"--target={self._first_process.pid}", "--net", "--mount", "--pid", "--uts", "--ipc"]
        return [*entering, "bash", "-ec", f"cd\n{script}"]

    def run(self, script, seconds=200):
        done = subprocess.run(
            self._command(script), env=self.environment, capture_output=True, text=True, timeout=seconds
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, script, until):
        """Leaves the script running once it has printed `until`. Gives its process, whose `said()` is its output."""
        log = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        environment = self.environment | {"PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(
            self._command(script), env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        process.said = lambda: os.pread(log.fileno(), 2**24, 0).decode()
        eventually(lambda: process.poll() is not None or until in process.said(), 120)
        assert until in process.said(), process.said()
        return process

    def lose_power(self):
        self._first_process.kill()

    def link_to(self, other):
        peer = ("peer", "name", f"to-{self.name}", "netns", other.namespace)
        ip("-n", self.namespace, "link", "add", f"to-{other.name}", "type", "veth", *peer)
        for near, far in ((self, other), (other, self)):
            ip("-n", near.namespace, "address", "add", near.address, "peer", far.address, "dev", f"to-{far.name}")
            near.set_link(far, "up")

    def set_link(self, other, state):
        ip("-n", self.namespace, "link", "set", f"to-{other.name}", state)


@contextlib.contextmanager
def hosts(**addresses):
    """Each is linked to every other."""
    with contextlib.ExitStack() as cleanup:
        # A short path, since Ray's sockets lie deep under it.
        home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="home-", dir="/tmp"))
        made = [Host(name, address, home, cleanup) for name, address in addresses.items()]
        for one, other in itertools.combinations(made, 2):
            one.link_to(other)
        yield made
