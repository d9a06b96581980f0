"""A standing server, started and stopped as users do."""

import re
import socket
import sqlite3
import stat
import subprocess
import sys
import time

import pytest

import oarlock
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually, served

FLAGS = ("--workers", "2", "--device", "cpu")


def refusal_to_start(*flags):
    done = subprocess.run(
        [sys.executable, "-m", "oarlock", "serve", *map(str, flags)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_jobs_outlive_their_server(tmp_path):
    state, no_token = tmp_path / "state", {"OARLOCK_TOKEN": ""}
    endless = jobs.classifier(passing_through(lambda *_: time.sleep(0.01)))
    with served(state, *FLAGS, environment=no_token) as (process, address):
        token = (state / "token").read_text()
        assert {
            stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (state, state / "token", state / "jobs.sqlite")
        } == {0}
        with pytest.raises(oarlock.ServiceError, match="refused the token"):
            oarlock.connect(address, "wrong")
        assert "Another server is using" in refusal_to_start("--state", state, "--listen", "127.0.0.1:0")
        assert "Is another server using that port" in refusal_to_start(
            "--state", tmp_path / "other", "--listen", address
        )

        client = oarlock.connect(address, token)
        net = jobs.classifier()
        finished, running, waiting = (
            client.submit(each, train=jobs.rows(), batch_size=8, epochs=epochs)
            for each, epochs in ((net, 1), (endless, 10**6), (net, 1))
        )
        params = finished.wait(progress=False).params
        eventually(lambda: running.status().state == "running")
    assert process.returncode == 0
    with pytest.raises(oarlock.ServiceError, match="No server answers"):
        oarlock.connect(address, token)

    with served(state, *FLAGS, environment=no_token) as (_, address):
        client = oarlock.connect(address, token)
        assert [job.id for job in client.jobs()] == [waiting.id, running.id, finished.id]
        running = client.job(running.id)
        eventually(lambda: running.status().state == "running")
        assert re.search(r"from the checkpoint of step [1-9]", running.status().detail)
        running.cancel()
        for job in (finished, waiting):
            assert_close(client.job(job.id).wait(progress=False).params, params, 0)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-plaintext"),
        (["--listen", "7270"], "HOST:PORT"),
        (["--tls-cert", __file__], "go together"),
        (["--tls-cert", __file__, "--tls-key", __file__], "must be a PEM certificate"),
        (["--max-workers", "2"], "needs --ray"),
        (["--workers", "2", "--ray", "auto"], "cannot be combined"),
    ],
)
def test_bad_flags_are_refused(flags, complaint, tmp_path):
    assert complaint in refusal_to_start("--state", tmp_path, *flags)


def test_a_store_from_a_newer_release_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "jobs.sqlite").execute("PRAGMA user_version = 99").close()
    assert "has format 99, from a newer Oarlock" in refusal_to_start("--state", tmp_path, "--listen", "127.0.0.1:0")


def test_a_peer_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(oarlock._client, "_CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(oarlock.ServiceError, match="in time"):
        oarlock.connect(f"127.0.0.1:{silent.getsockname()[1]}", "token")
