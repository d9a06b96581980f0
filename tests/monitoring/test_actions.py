"""Cancelling, resuming and downloading through the dashboard's port."""

import contextlib
import http.client
import io
import json
import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring import downloads, listener, views
from tests.monitoring.service import add_files, add_job, add_sweep, ask, fetch, model, script, tell
from tests.support.ray_cluster import TOKEN

LARGE = 2**26
"""More than the buffers between the server and a peer that has stopped reading."""


def test_only_its_owner_or_the_servers_token_changes_a_job(service):
    ada, bob = (service.users.add(pb.User(name=name)) for name in ("Ada", "bob"))
    watcher = service.users.add(pb.User(name="watcher", read_only=True))
    for allowed in (ada, TOKEN):
        job = add_job(service.store, script=script(), owner="ada")
        for action, state in (("cancel", "cancelled"), ("resume", "queued")):
            before = service.store.job(job)
            for token, why in ((bob, "belongs to ada"), (watcher, "read-only")):
                assert not ask(service.port, f"jobs/{job}", token)["may_change"]
                refusal = tell(service.port, f"jobs/{job}/{action}", token)
                assert refusal.status == 403 and why in refusal.text
            assert fetch(service.port, f"/api/jobs/{job}/{action}", allowed).status == 405
            assert service.store.job(job) == before
            assert ask(service.port, f"jobs/{job}", allowed)["may_change"]
            assert tell(service.port, f"jobs/{job}/{action}", allowed).status == 200
            assert ask(service.port, f"jobs/{job}")["state"] == state


def test_only_its_owner_cancels_a_sweep(service):
    ada, bob = (service.users.add(pb.User(name=name)) for name in ("ada", "bob"))
    path = f"sweeps/{add_sweep(service.store, 'rates', [('0.1', pb.TRIAL_STATE_SUCCEEDED, 1)], 'ada').id}"
    for token, status, state in ((bob, 403, "running"), (ada, 200, "cancelled")):
        assert ask(service.port, path, token)["may_change"] == (status == 200)
        assert tell(service.port, f"{path}/cancel", token).status == status
        assert ask(service.port, path)["state"] == state


def test_a_resume_takes_new_arguments_and_keeps_the_hidden_ones(service):
    given = script("--lr", "1", "--key=open sesame")
    job = add_job(service.store, state=pb.JOB_STATE_FAILED, script=given, env={"KEY": "open sesame"})
    shown = ask(service.port, f"jobs/{job}")["arguments"]
    assert tell(service.port, f"jobs/{job}/resume", arguments=shown.replace("1", "2 'a b'")).status == 200
    assert service.store.request(job).script.arguments == ["--lr", "2", "a b", "--key=open sesame"]
    assert "Cancel it first" in tell(service.port, f"jobs/{job}/resume").text


@pytest.mark.parametrize(
    "body",
    ['{"arguments": "\'"}', '{"arguments": "a"}', '{"epochs": -1}', '{"epochs": 1.5}', '{"epochs": 0}', "[]", "{"],
)
def test_a_wrong_resume_is_refused(service, body):
    job = add_job(service.store, state=pb.JOB_STATE_FAILED, model=model())
    assert fetch(service.port, f"/api/jobs/{job}/resume", method="POST", body=body).status == 400
    assert tell(service.port, f"jobs/{job}/resume", epochs=9).status == 200
    assert service.store.request(job).model.epochs == 9


def test_a_slow_cancel_holds_up_nothing(service):
    job, has_stopped, graces = add_job(service.store), threading.Event(), []
    stopping = threading.Thread(target=has_stopped.wait, args=(60,))
    stopping.start()
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as viewers:
        attempt = SimpleNamespace(
            cancel=lambda grace, reason: graces.append(grace),
            cannot_give_way=False,
            history=SimpleNamespace(has_started=False),
        )
        patch.setitem(service.dispatcher._attempts, job, (attempt, stopping))
        with service.dispatcher._lock:
            cancels = [viewers.submit(tell, service.port, f"jobs/{job}/cancel") for _ in range(3)]
            for _ in range(10):
                ask(service.port, "overview")
        assert [cancel.result().status for cancel in cancels] == [200] * 3
    assert len(graces) == 3 and stopping.is_alive()
    has_stopped.set()


def address_of(service, job, name=None, token=TOKEN):
    answer = tell(service.port, f"jobs/{job}/download", token, name=name)
    assert answer.status == 200, answer.text
    return "/" + json.loads(answer.text)["address"]


@contextlib.contextmanager
def begun(service, address):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)) as connection:
        connection.request("GET", address)
        yield connection.getresponse()


def add_large_file(service, job):
    add_files(service.store, job, {"large": b""})
    os.truncate(path := service.store.files.of(job).outputs / "large", LARGE)
    return path


@pytest.mark.parametrize("state", [pb.JOB_STATE_RUNNING, pb.JOB_STATE_FAILED])
def test_files_are_downloaded_one_or_all_and_never_as_a_page(service, state):
    job = add_job(service.store, state=state)
    files = {'a/"é"\n.html': b"<script>1</script>", "empty": b"", "weights": bytes(range(256)) * 3000}
    outputs = service.store.files.of(job).outputs
    (outputs / "latest").symlink_to("weights")
    (outputs / "outside").symlink_to("../request.pb")
    add_files(service.store, job, files)
    os.utime(outputs / "empty", (0, 0))
    for name, content in files.items():
        got = fetch(service.port, address_of(service, job, name), None)
        assert (got.data, got.headers.get_filename()) == (content, name.removeprefix("a/"))
        assert got.headers.get_content_disposition() == "attachment"
        assert (got.headers["Content-Type"], got.headers["X-Content-Type-Options"]) == (
            "application/octet-stream",
            "nosniff",
        )
    with zipfile.ZipFile(io.BytesIO(fetch(service.port, address_of(service, job), None).data)) as archive:
        unpacked = {name.removeprefix(f"{job}/"): archive.read(name) for name in archive.namelist()}
    assert unpacked == files | {"latest": files["weights"]}
    for name in ("../request.pb", str(outputs.parent / "request.pb"), "a", "", "none"):
        assert tell(service.port, f"jobs/{job}/download", name=name).status == 404


def test_an_address_is_good_once_and_only_while_its_user_is_there(service):
    job, token = add_job(service.store), service.users.add(pb.User(name="watcher", read_only=True))
    assert "has no files" in tell(service.port, f"jobs/{job}/download").text
    add_large_file(service, job)
    address, unused = (address_of(service, job, token=token) for _ in range(2))
    assert token not in address
    with begun(service, address) as response:
        assert (response.status, fetch(service.port, address, None).status) == (200, 404)
        service.users.remove("watcher")
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            response.read()
    assert fetch(service.port, unused, None).status == 404


def test_a_download_outlasts_the_connections_deadline_while_it_moves(service, monkeypatch):
    add_large_file(service, job := add_job(service.store))
    address = address_of(service, job, "large")
    monkeypatch.setattr(listener, "CONNECTION_SECONDS", 1.0)
    with begun(service, address) as response:
        for _ in range(16):
            time.sleep(0.1)
            assert len(response.read(LARGE // 16)) == LARGE // 16


def test_downloads_are_few_at_a_time_and_follow_a_running_jobs_checkpoints(service, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_AT_ONCE", 1)
    large = add_large_file(service, job := add_job(service.store, state=pb.JOB_STATE_RUNNING))
    add_files(service.store, job, {"net-1": b"weights"})
    with begun(service, address_of(service, job)) as response:
        assert tell(service.port, f"jobs/{job}/download").status == 429
        large.with_name("net-1").rename(large.with_name("net-2"))
        assert zipfile.ZipFile(io.BytesIO(response.read())).namelist() == [f"{job}/large", f"{job}/net-2"]


def test_any_of_many_files_can_be_found(service, monkeypatch):
    monkeypatch.setattr(views, "MOST_FILES", 2)
    add_files(service.store, job := add_job(service.store), {f"net-{number}": b"1" for number in range(5)})
    listed, found = (ask(service.port, f"jobs/{job}/files?search={search}") for search in ("", "NET+4"))
    assert (len(listed["files"]), listed["count"], listed["size"]) == (2, 5, 5)
    assert found["files"] == [{"name": "net-4", "size": 1, "link": ""}]
