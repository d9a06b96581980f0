"""How `oarlock run` waits for its replicas, with plain processes in their place."""

import subprocess
from types import SimpleNamespace

import pytest

from oarlock_workers.scripts import launcher


@pytest.mark.parametrize(
    ("first", "code", "second", "status"),
    [
        ("exit 0", 0, "exit 0", 0),
        ("exit 0", 0, "exit 4", 4),
        ("exit 3", 3, "exit 4", 3),
        ("kill -9 $$", -9, "exit 0", 137),
        ("exit 3", 3, "read never", 3),
    ],
)
def test_a_waiting_replica_is_released_and_the_first_bad_status_counts(first, code, second, status, monkeypatch):
    monkeypatch.setattr(launcher, "_PEERS_GRACE_SECONDS", 0.3)
    told = []

    def abort(message):
        told.append(message)
        waiting.stdin.write(b"\n")

    with subprocess.Popen(["sh", "-c", f"read released; {second}"], stdin=subprocess.PIPE, bufsize=0) as waiting:
        children = [waiting, subprocess.Popen(["sh", "-c", first])]
        assert launcher._supervise(children, SimpleNamespace(abort=SimpleNamespace(remote=abort))) == status
    assert told == [f"Replica 1 ended, with status {code}, while this one waited for it."]
