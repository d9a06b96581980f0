import os
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock_mx._aliasing import SHIM_FOLDER

ROOT = Path(__file__).parents[2]
_DEADLINE_SECONDS = 220
_NO_NETWORK = ["unshare", "--map-root-user", "--net"]
_START_LOOPBACK = """
import fcntl, os, socket, struct, sys
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


def pytest_itemcollected(item):
    item.add_marker("toolkits")


class Runner:
    """Each method runs a program in one folder, and gives what it printed."""

    def __init__(self, installed, folder):
        self._installed, self._folder = installed, folder

    def mxnet(self, *arguments):
        python = os.environ.get("ORACLE_PYTHON", ROOT / ".venv-oracle/bin/python")
        return self._run([python, *arguments], [self._installed / "mxnet"])

    def oarlock(self, *arguments):
        """In one process, with no cluster to start."""
        return self._run([sys.executable, *arguments], [SHIM_FOLDER, *self._own_path()])

    def on_two_workers(self, *arguments):
        command = [Path(sys.executable).with_name("oarlock"), "run", "--device", "cpu", "--workers", "2"]
        return self._run([*command, *arguments], self._own_path())

    def _own_path(self):
        return [*filter(None, [os.environ.get("PYTHONPATH")]), self._installed / "oarlock"]

    def _run(self, command, path):
        """Toolkits download what they miss, so they get a network that has only loopback."""
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "MXNET_HOME": str(self._folder),
            "MXNET_SUBGRAPH_BACKEND": "NONE",
        }
        offline = [*_NO_NETWORK, sys.executable, "-I", "-c", _START_LOOPBACK]
        done = subprocess.run(
            [*offline, *command],
            cwd=self._folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=_DEADLINE_SECONDS,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout


@pytest.fixture
def run(tmp_path):
    installed = ROOT / os.environ.get("TOOLKITS", ".venv-toolkits")
    if not (installed / "installed").exists():
        pytest.fail(f"The toolkits are not in {installed}. `make test-toolkits` installs them.")
    if subprocess.run([*_NO_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("this system gives no network namespace, and the toolkits must not download")
    return Runner(installed, tmp_path)
