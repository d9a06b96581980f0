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
from tests.monitoring.service import add_job, add_sweep, ask, fetch, model, record_step, script, tell
from tests.support.ray_cluster import TOKEN


def test_only_the_page_itself_is_served_without_the_token(service):
    job = add_job(service.store, "secret-name")
    sweep = add_sweep(service.store, "secret-name", [("0.1", pb.TRIAL_STATE_SUCCEEDED, 1)]).id
    lists = "/metrics", "/api/overview", "/api/jobs", "/api/sweeps", f"/api/sweeps/{sweep}"
    for token in (None, "wrong"):
        assert fetch(service.port, f"/api/find?id={job}", token).status == 401
        for action in ("cancel", "resume", "download"):
            assert tell(service.port, f"jobs/{job}/{action}", token).status == 401
    for path in (*lists, *(f"/api/jobs/{job}{to}" for to in ("", "/curves", "/log", "/files"))):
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
    assert queue[0]["detail"].startswith("Needs 2 workers, and the cluster now has 0.")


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


def test_the_best_match_comes_first_and_words_are_not_sought_inside_ids(service, monkeypatch):
    names = ["sweep 7", "sweep-7 again", "7 of the sweep", "sweep 70", "sweep 0.7", *(f"sweep {n}" for n in range(7))]
    ids = iter([f"7{number:011}" for number in range(100)])
    monkeypatch.setattr("secrets.token_hex", lambda _: next(ids))
    for name in names:
        add_job(service.store, name, owner="ada" if name == "sweep 3" else "")

    def found(search):
        return [job["name"] for job in ask(service.port, f"jobs?search={search}")["jobs"]]

    assert found("Sweep+7") == names[:5]
    assert found("7")[:5] == ["7 of the sweep", "sweep-7 again", "sweep 7", "sweep 70", "sweep 0.7"]
    assert found("700000000003") == found("queued+700000000003") == ["sweep 70"]
    assert found("ada+que") == ["sweep 3"]
    assert found("0003") == found("%25") == found("(") == []


def test_the_start_of_an_id_finds_a_job_or_a_sweep(service, monkeypatch):
    ids = iter(["3a5c00000000", "3a7700000000", "3b0000000000", "ff0000000000"])
    monkeypatch.setattr("secrets.token_hex", lambda _: next(ids))
    add_job(service.store, "one"), add_job(service.store, "two")
    add_sweep(service.store, "three", [("0.1", pb.TRIAL_STATE_SUCCEEDED, 1)])
    assert ask(service.port, "find?id=3A5") == {"kind": "job", "id": "3a5c00000000"}
    assert ask(service.port, "find?id=3b") == {"kind": "sweep", "id": "3b0000000000"}
    assert "3a5c00000000 (one), 3a7700000000 (two)." in fetch(service.port, "/api/find?id=3a").text
    assert [fetch(service.port, f"/api/find?id={start}").status for start in ("5c", "3%25", "3_")] == [404] * 3


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--lr 0.1 --wd=1e-4 -v", {"--lr": "0.1", "--wd": "1e-4", "-v": "given"}),
        ("data --shift -1 -.5 --gpu 0 --gpu 1", {"argument 1": "data", "--shift": "-1 -.5", "--gpu": "0, 1"}),
        ("--set a=1 net.depth=3 - -- --x", {"--set": "a=1", "net.depth=": "3", "argument 1": "-", "argument 2": "--x"}),
    ],
)
def test_a_scripts_arguments_are_settings_flag_by_flag(service, line, expected):
    job = ask(service.port, f"jobs/{add_job(service.store, script=script(*line.split()))}")
    assert dict(job["settings"]["of_command"]) == {"script": "train.py", **expected}
    assert job["command"] == f"train.py {line}"


def test_a_job_says_what_it_is_but_not_its_variables_values(service):
    trained = add_job(service.store, model=model("adam", 2**64 - 1, learning_rate=math.inf), env={"KEY": "open sesame"})
    expected = {
        "optimizer": "adam",
        "learning_rate": "inf",
        "batch_size": "32",
        "seed": str(2**64 - 1),
        "variables": "KEY",
    }
    assert expected.items() <= dict(ask(service.port, f"jobs/{trained}")["settings"]["others"]).items()
    scripted = add_job(service.store, script=script("--key=open sesame"), env={"KEY": "open sesame"})
    assert all("sesame" not in fetch(service.port, f"/api/jobs/{job}").text for job in (trained, scripted))

    long = [add_job(service.store, script=script(f"{'x' * 999}{middle}{'x' * 999}")) for middle in "ab"]
    first, second = (ask(service.port, f"jobs/{job}")["settings"]["of_command"][1][1] for job in long)
    assert first != second and len(first) < 500


def test_a_sweeps_trials_are_those_under_way_and_then_the_best(service):
    states = [
        pb.TrialState.Value(f"TRIAL_STATE_{name}")
        for name in ["FAILED", "SUCCEEDED", "STOPPED", "SUCCEEDED", "RUNNING"]
    ]
    sweep = add_sweep(service.store, "rates", list(zip("abcde", states, (math.nan, 2, 0.5, 1, 9))))
    shown = ask(service.port, f"sweeps/{sweep.id}")
    assert [(*trial["values"], trial["score"]) for trial in shown["trials"]] == list(
        zip("edbca", ["9", "1", "2", "0.5", "nan"])
    )
    assert ask(service.port, "sweeps")["sweeps"][0]["best"]["values"] == ["d"]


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
