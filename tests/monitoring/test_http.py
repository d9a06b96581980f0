"""What the dashboard's port answers, and to whom."""

import contextlib
import logging
import math
import socket
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring import curves, listener, routes, views
from oarlock_services.settings import StartupError
from tests.monitoring.service import add_job, ask, fetch, record_step
from tests.support.ray_cluster import TOKEN


def test_only_the_page_itself_is_served_without_the_token(service):
    job = add_job(service.store, "secret-name")
    for path in ("/metrics", "/api/overview", "/api/jobs", *(f"/api/jobs/{job}{to}" for to in ("", "/curves", "/log"))):
        assert fetch(service.port, path).status == 200
        assert fetch(service.port, path, method="POST").status == 405
        for token in (None, "wrong", TOKEN[:-1], "é"):
            assert fetch(service.port, f"{path}?token={TOKEN}", token).status == 401
    page = fetch(service.port, "/", None)
    assert page.status == 200 and "secret-name" not in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]


def test_bad_requests_are_refused_and_the_token_is_not_logged(service, caplog):
    caplog.set_level(logging.DEBUG)
    for path, status in (("/api/jobs/none/curves", 404), ("/api/jobs?before=-1", 400), ("/../routes.py", 404)):
        assert fetch(service.port, path).status == status
    for header in (f"Authorization : Bearer {TOKEN}", f"Authorization: Bearer {TOKEN}{'x' * 10_000}"):
        with socket.create_connection(("127.0.0.1", service.port), 30) as peer:
            peer.sendall(f"GET / HTTP/1.1\r\nHost: here\r\n{header}\r\n\r\n".encode())
            assert b" 400 " in peer.recv(100)
    assert TOKEN not in caplog.text


def test_a_peer_that_stalls_is_dropped(service, monkeypatch):
    monkeypatch.setattr(listener, "CONNECTION_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", service.port), 30) as peer, contextlib.suppress(ConnectionResetError):
        peer.sendall(b"GET / HTT")
        assert peer.recv(1) == b""


def test_idle_peers_give_way_to_new_ones(service, monkeypatch):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "CONNECTION_SECONDS", 1000)
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 30)) for _ in range(4)]
        assert ask(service.port, "overview")["waiting"] == 0
        assert [peer.recv(1) for peer in peers[:3]] == [b""] * 3


def test_an_answer_has_a_deadline(service, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(routes, "ANSWER_SECONDS", 0.05)
    monkeypatch.setattr(service.store, "counts", lambda: released.wait(30) and {})
    assert fetch(service.port, "/api/overview").status == 503
    released.set()


def test_the_queue_is_in_turn_with_its_reasons(service):
    for name, priority in (("first", 0), ("urgent", 5), ("last", 0)):
        service.dispatcher.enqueue(add_job(service.store, name, workers=2, priority=priority))
    queue = ask(service.port, "overview")["queue"]
    assert [job["name"] for job in queue] == ["urgent", "first", "last"]
    assert queue[0]["detail"] == "Needs 2 workers, and the cluster now has 0."


def test_paging_and_searching_reach_every_job_once(service):
    names = [f"{'odd' if number % 2 else 'Even'} {number}" for number in range(60)]
    for name in names:
        add_job(service.store, name, pb.JOB_STATE_CANCELLED)
    for search, expected in (("", names), ("cancelled+even", names[::2]), ("failed", [])):
        found, before = [], ""
        while before is not None:
            page = ask(service.port, f"jobs?search={search}&before={before}")
            found, before = found + [job["name"] for job in page["jobs"]], page["before"]
            assert len(page["jobs"]) <= views.PAGE
        assert found == expected[::-1]


def test_a_long_curve_is_thinned_in_several_calls_and_never_goes_back(service, monkeypatch):
    monkeypatch.setattr(curves, "MOST_POINTS", 4)
    monkeypatch.setattr(curves, "_SECONDS_AT_A_TIME", -1)
    job = add_job(service.store)
    for step in (*range(1, 8), *range(5, 12)):
        record_step(service.store, job, step, loss=step if step < 11 else math.nan)
    answers = [ask(service.port, f"jobs/{job}/curves") for _ in range(12)]
    assert [answer["is_whole"] for answer in answers] == [False] * 11 + [True]
    assert answers[-1]["curves"]["train/loss"] == [[4, 2.5], [8, 6.5], [11, None]]


def test_a_log_gives_its_end_and_then_what_is_new(service):
    job, line = add_job(service.store), "x" * (views.LOG_CHARACTERS // 2)
    for text in ("early", line, line, "late"):
        service.store.append_log(job, 0, text)
    end = ask(service.port, f"jobs/{job}/log")
    assert (end["is_cut"], [text for _, text in end["chunks"]]) == (True, [line[4:], line, "late"])
    service.store.append_log(job, 1, "new")
    assert ask(service.port, f"jobs/{job}/log?after={end['after']}") == {
        "chunks": [[1, "new"]],
        "after": 5,
        "is_cut": False,
    }


def test_prometheus_gets_the_same_series_whatever_the_jobs(service):
    def scrape():
        families = text_string_to_metric_families(fetch(service.port, "/metrics").text)
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}

    before = scrape()
    add_job(service.store, "broken", pb.JOB_STATE_FAILED)
    waiting, running = (add_job(service.store, workers=workers) for workers in (3, 4))
    for job in (waiting, running):
        service.dispatcher.enqueue(job)
    service.dispatcher.claims_in_turn()[1].held = 4
    service.store.record(running, pb.Event(state=pb.StateChange(state=pb.JOB_STATE_RUNNING, workers=4)))
    record_step(service.store, running, 1)
    after = scrape()
    assert after.keys() == before.keys()
    expected = {
        ("oarlock_jobs", "failed"): 1,
        ("oarlock_jobs", "queued"): 1,
        ("oarlock_jobs", "succeeded"): 0,
        ("oarlock_workers_awaited",): 3,
        ("oarlock_rows_per_second",): 50,
        ("oarlock_workers_spent", "data"): 1,
        ("oarlock_workers_spent", "compute"): 3,
    }
    assert {key: after[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flag", "listen", "expected"),
    [
        (None, "127.0.0.1:7270", ("127.0.0.1", 7271)),
        (None, "[::1]:0", ("[::1]", 0)),
        ("localhost:80", "127.0.0.1:7270", ("localhost", 80)),
        ("off", "127.0.0.1:7270", None),
    ],
)
def test_where_the_dashboard_listens(flag, listen, expected):
    assert listener.chosen_address(flag, listen, may_leave_host=False) == expected


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [("0.0.0.0:7271", "--allow-plaintext"), ("7271", "--dashboard must be HOST:PORT"), (None, "no port after")],
)
def test_where_it_may_not(flag, complaint):
    with pytest.raises(StartupError, match=complaint):
        listener.chosen_address(flag, "127.0.0.1:65535", may_leave_host=False)


def test_a_taken_port_is_refused(service):
    with pytest.raises(StartupError, match=rf"cannot listen on 127.0.0.1:{service.port}: .*in use. .*--dashboard off"):
        listener.bound("127.0.0.1", service.port)
