"""`oarlock.local()` stays on this machine, and leaves nothing on it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import oarlock
import oarlock_mx as mx
from tests.support.ray_cluster import eventually


@pytest.fixture
def own_folder():
    """Short, so that Ray's folder goes inside it too. It marks a process as this test's."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        yield Path(folder)


def environment(folder):
    return {key: value for key, value in os.environ.items() if not key.startswith("RAY_")} | {
        "TMPDIR": str(folder),
        "HOME": str(folder),
    }


def processes_of(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder) or str(folder) in process.cwd():
                found.append(process.cmdline())
    return found


def test_the_demo_learns_contacts_nobody_and_leaves_nothing(own_folder, tmp_path):
    trace, shared_before = tmp_path / "trace", set(os.listdir("/dev/shm"))
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmmsg", "-s0", "-o", trace]
    command = [*(tracing if shutil.which("strace") else []), sys.executable, "-m", "oarlock", "demo", "--device", "cpu"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(own_folder), capture_output=True, text=True, timeout=220
    )
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"held-out digits: ([\d.]+)%", done.stdout)[1]) >= 97
    assert (tmp_path / "digits-model/model-symbol.json").exists()
    assert (processes_of(own_folder), list(own_folder.iterdir())) == ([], [])
    assert set(os.listdir("/dev/shm")) <= shared_before
    if not trace.exists():
        pytest.skip("strace is not installed, so the addresses were not checked")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_killed_client_takes_its_cluster_with_it(own_folder):
    program = "import oarlock, sys; client = oarlock.local(1, 'cpu'); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=environment(own_folder), **pipes) as client:
        assert client.stdout.readline() == b"\n"
        assert len(processes_of(own_folder)) > 3
        client.kill()
    eventually(lambda: not processes_of(own_folder), seconds=30)
    assert list(own_folder.iterdir()) == []


@pytest.mark.skipif(mx.context.num_gpus() > 0, reason="this machine has a GPU")
def test_asking_for_gpus_without_one_is_an_error():
    with pytest.raises(oarlock.ServiceError, match="no usable GPU"):
        oarlock.local(device="gpu")


def test_importing_and_building_a_graph_loads_nothing_heavy():
    program = (
        "import sys, oarlock, oarlock_mx as mx;"
        "mx.sym.FullyConnected(mx.sym.var('x'), num_hidden=2).infer_shape((1, 2));"
        "print(sorted({'ray', 'numba', 'cupy', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
