"""`oarlock.testing`, as a user's own test suite meets it."""

import re
import shutil
import subprocess
import sys

import pytest

from oarlock.testing import Cluster
from tests.client.test_local import environment, own_folder, processes_of  # noqa: F401
from tests.support.manual import samples
from tests.support.ray_cluster import eventually

AFTERWARDS = """
def test_the_earlier_tests_jobs_are_gone(oarlock_client):
    assert oarlock_client.jobs() == []
"""
KILLED = """
import sys
from oarlock.testing import Cluster
cluster = Cluster(nodes=1)
print(cluster.add_node(), cluster.kill_node(0), cluster.nodes, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(("chosen", "count"), [("learns or gone", 2), ("outlives", 1)])
def test_the_manuals_tests_pass_contact_nobody_and_leave_nothing(own_folder, tmp_path, chosen, count):  # noqa: F811
    conftest, tests = samples("testing.md")
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_mine.py").write_text(tests + AFTERWARDS)
    trace = tmp_path / "trace"
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmmsg", "-s0", "-o", trace]
    command = [*(tracing if shutil.which("strace") else []), sys.executable, "-m", "pytest", "-qk", chosen]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(own_folder), capture_output=True, text=True, timeout=220
    )
    assert f"{count} passed" in done.stdout and done.returncode == 0, done.stdout + done.stderr
    assert (processes_of(own_folder), list(own_folder.iterdir())) == ([], [])
    if not trace.exists():
        pytest.skip("strace is not installed, so the addresses were not checked")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_killed_test_run_takes_its_nodes_with_it(own_folder):  # noqa: F811
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED], env=environment(own_folder), **pipes) as run:
        assert run.stdout.readline() == b"1 None [1]\n"
        assert len(processes_of(own_folder)) > 4
        run.kill()
    eventually(lambda: not processes_of(own_folder))
    assert list(own_folder.iterdir()) == []


def test_a_cluster_needs_a_node():
    with pytest.raises(ValueError, match="nodes must be a positive whole number"):
        Cluster(nodes=0)
