"""The commands that work on a server's jobs."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

import oarlock
import oarlock_mx as mx
from oarlock import _display
from oarlock._cli import json_form, main
from oarlock._connection import Connection
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually

ODD_NAME = "[bold]:boom: 模型"
ODD_METRIC = "hits\x1b]0;title\x07\n"
SCRIPT = r"""
print("\x1b[31mred\x1b[2J")
print("\n".join(map(str, range(3))))
raise KeyError("no \x1b[2J such thing")
"""
SUMMARY_KEYS = (
    "id name kind owner settings env sweep values state detail waiting priority workers min_workers running_workers "
    "shards checkpoint_step restarts submitted_at started_at ended_at running_seconds progress last_epoch failure"
)


@pytest.fixture(scope="module")
def environment(client):
    token = client._connection._metadata[0][1].removeprefix("Bearer ")
    return {"OARLOCK_ADDRESS": client.address, "OARLOCK_TOKEN": token}


@pytest.fixture(scope="module")
def command(environment):
    def run(*words, status=0, **variables):
        done = CliRunner().invoke(main, [*map(str, words)], env=environment | variables, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in words and words[0] not in ("logs", "watch") else done.output

    return run


@pytest.fixture(scope="module")
def ended(client, command, tmp_path_factory):
    """A model job that succeeded, and a script that failed."""
    metric = mx.metric.Accuracy(name=ODD_METRIC)
    good = client.submit(
        jobs.classifier(), train=jobs.rows(), batch_size=8, epochs=2, workers=1, metrics=metric, name=ODD_NAME
    )
    folder = tmp_path_factory.mktemp("code")
    (folder / "bad.py").write_text(SCRIPT)
    bad = command("submit", "--json", "--code-dir", folder, folder / "bad.py")["id"]
    good.wait(timeout=120, progress=False)
    command("watch", "--timeout=120", bad, status=1)
    return good.id, bad


@pytest.fixture
def ctrl_c_reaches_children():
    """A shell starts a background job with SIGINT ignored. Children inherit that, but they do not inherit a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def on_a_terminal(environment, *words):
    """Gives the process, whose `shown()` is all that it has written."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": ""} | environment
    process = subprocess.Popen([sys.executable, "-m", "oarlock", *words], env=variables, stdout=theirs, stderr=theirs)
    written = bytearray()

    def shown():
        with contextlib.suppress(BlockingIOError):
            while True:
                written.extend(os.read(ours, 2**16))
        return written.decode(errors="replace")

    process.shown = shown
    try:
        yield process
    finally:
        process.kill()
        process.wait(10)
        os.close(ours)
        os.close(theirs)


def test_every_command_has_an_example(command):
    for name in main.commands:
        assert f"\n  {name} " in command("--help")
        assert f"  oarlock {name}" in command(name, "-h")


def test_listing_takes_one_call_and_shows_names_as_text(command, ended, monkeypatch):
    calls, call_once = [], Connection.call_once
    monkeypatch.setattr(Connection, "call_once", lambda *args: calls.append(args[1]) or call_once(*args))
    heading, bad, good = command("jobs", "-n", 2).splitlines()
    assert calls == ["GetCluster", "ListJobs"]
    assert f"{ODD_NAME}  succeeded" in good
    assert r"train: hits\x1b]0;title\x07\n 0." in good and "exited with status 1" in bad
    assert heading.index("STATE") == bad.index("failed")
    failed = command("jobs", "--state", "failed", "--json")
    assert (failed[0]["id"], {job["state"] for job in failed}) == (ended[1], {"failed"})


def test_a_terminals_table_fits_its_width(environment, ended):
    with on_a_terminal(environment | {"COLUMNS": "72"}, "jobs", "-n", "2") as process:
        assert process.wait(60) == 0
        lines = click.unstyle(process.shown()).splitlines()
    assert len(lines) == 3 and max(map(cell_len, lines)) == 72


def test_the_json_keeps_its_keys(command, ended):
    good, bad = (command("status", job, "--json") for job in ended)
    assert " ".join(command("jobs", "--json")[0]) == SUMMARY_KEYS
    assert " ".join(good) == f"{SUMMARY_KEYS} files requirements"
    assert " ".join(good["progress"]) == "epoch epochs step steps rows_per_second learning_rate metrics step_seconds"
    assert " ".join(good["last_epoch"]) == "epoch seconds metrics loss_scale skipped_steps"
    assert (good["name"], good["failure"], good["last_epoch"]["metrics"]["validation"]) == (ODD_NAME, None, {})
    assert good["files"][0].keys() == {"name", "bytes"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", good["ended_at"])
    assert (bad["kind"], list(bad["failure"])) == ("script", ["message", "worker", "traceback"])
    events = [json.loads(line) for line in command("watch", ended[0], "--json").splitlines()]
    assert [event["epoch"] for event in events if event["type"] == "epoch"] == [1, 2]
    assert (events[-1]["type"], events[-1]["state"]) == ("state", "succeeded")


def test_a_metric_that_is_not_a_number_is_null():
    result = oarlock.EpochResult(
        epoch=1, seconds=1, metrics={"train": {"loss": float("nan")}}, loss_scale=None, skipped_steps=0
    )
    assert json_form.event(datetime.now(UTC), result)["metrics"]["train"] == {"loss": None}


def test_status_says_why_a_job_failed(client, command, ended):
    shown = command("status", ended[1][:8])
    assert re.search(r"(?s)State +failed.*Why it failed:.*bad\.py\", line 4.*KeyError", shown)
    assert "\x1b" not in shown
    failure = client.job(ended[1]).status().failure
    assert "KeyError" in failure.traceback
    assert failure.message == r"The script exited with status 1: KeyError: 'no \x1b[2J such thing'"


def test_a_bug_is_shown_in_its_own_file_and_leaves_no_model(client, command, tmp_path):
    def divide_by_zero(phase, call, data):
        return 1 / (call - 5)

    symbol = jobs.classifier(passing_through(divide_by_zero))
    job = client.submit(symbol, train=jobs.rows(), batch_size=12, epochs=9, workers=1, code_dir=Path(__file__).parent)
    command("watch", "--timeout=120", job.id, status=1)
    with pytest.raises(oarlock.JobFailed) as failure:
        job.download(tmp_path)
    _, place, line, *_ = failure.value.traceback.splitlines()
    assert ('File "test_commands.py"' in place, line.strip()) == (True, "return 1 / (call - 5)")
    assert "no model and no checkpoint" in command("download", job.id, tmp_path)
    assert len(list(tmp_path.rglob("*tfevents*"))) == 1


@pytest.mark.parametrize(
    ("words", "module"),
    [
        (["jobs"], "grpc"),
        (["run", __file__], "oarlock_workers.scripts.running"),
        (["serve"], "oarlock_services.settings"),
    ],
)
@pytest.mark.usefixtures("ctrl_c_reaches_children")
def test_ctrl_c_during_the_imports_gives_no_traceback(words, module, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, given: event == 'import' and given[0] == {module!r} "
        "and signal.raise_signal(signal.SIGINT))\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, "XDG_STATE_HOME": str(tmp_path), "OARLOCK_ADDRESS": "127.0.0.1:0"}
    done = subprocess.run(
        [sys.executable, "-m", "oarlock", *words], env=os.environ | variables, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (130, b"\nInterrupted.\n")


def test_logs_reach_a_pipe_unchanged_and_a_terminal_with_only_their_colours(command, environment, ended):
    lines = command("logs", ended[1]).splitlines()
    assert lines[:4] == ["\x1b[31mred\x1b[2J", "0", "1", "2"]
    assert command("logs", "-f", "-n", 2, ended[1]).splitlines() == lines[-2:]
    assert json.loads(command("logs", "--json", ended[1]).splitlines()[1]) == {"worker": 0, "text": "0"}
    with on_a_terminal(environment, "logs", ended[1]) as process:
        assert process.wait(60) == 0
        assert process.shown().startswith("\x1b[31mred\\x1b[2J\x1b[0m\r\n0\r\n")


def test_a_closed_pipe_is_no_error(environment, ended):
    reading, writing = os.pipe()
    os.close(reading)
    for name in ("logs", "watch"):
        words = [sys.executable, "-m", "oarlock", name, ended[0 if name == "watch" else 1]]
        done = subprocess.run(words, env=os.environ | environment, stdout=writing, stderr=subprocess.PIPE, timeout=60)
        assert (done.returncode, done.stderr) == (141, b"")
    os.close(writing)


def test_mistakes_get_a_sentence_and_their_own_status(client, command, ended, tmp_path):
    good, bad = ended
    assert "There is no job 'zz'" in command("status", "zz", status=3)
    assert "There is no job ''" in command("delete", "", status=3)
    assert "There is no job" in command("delete", good, "\udcff", status=3)
    assert "script" in command("resume", bad, "--epochs", 3, status=3)
    assert "has no files" in command("download", bad, tmp_path, status=3)
    (tmp_path / "file").touch()
    assert "Not a directory" in command("download", good, tmp_path / "file/model", status=3)
    assert "must be a file" in command("submit", tmp_path / "absent.py", status=3)
    assert "refused the token" in command("jobs", status=4, OARLOCK_TOKEN="wrong")
    assert "needs a token" in command("jobs", status=4, OARLOCK_TOKEN="")
    assert "not a URL" in command("jobs", "--address", f"http://{client.address}", status=4)
    assert f"the newest with that name is {good}" in command("status", ODD_NAME, status=3)
    with pytest.raises(oarlock.JobRefused, match="a list of words"):
        client.submit_script("train.py", "--lr 0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No server answers" in command("jobs", "--address", f"127.0.0.1:{deaf.getsockname()[1]}", status=4)
    assert client.job(good).status().state == "succeeded"


def test_a_prefix_must_fit_one_job(client, monkeypatch):
    listed = [oarlock.Job(None, name) for name in ("abc1", "abc2", "abd")]
    monkeypatch.setattr(client, "_listing", lambda: iter(listed))
    assert client.job("abd").id == "abd"
    with pytest.raises(oarlock.JobNotFound, match="2 jobs start with 'abc': abc1, abc2"):
        client.job("abc")


@pytest.mark.usefixtures("ctrl_c_reaches_children")
def test_watching_leaving_cancelling_downloading_and_deleting(client, command, environment, tmp_path, monkeypatch):
    monkeypatch.setattr(_display, "_SECONDS_BETWEEN_POLLS", 0.02)
    job = client.submit(jobs.classifier(), train=jobs.rows(2000), batch_size=1, epochs=10**6, workers=1, metrics="acc")
    waiting = client.submit(jobs.classifier(), train=jobs.rows(), batch_size=8, workers=4)
    try:
        with on_a_terminal(environment | {"OARLOCK_ADDRESS": ""}, "watch", "--address", client.address, job.id) as live:
            why = f"Job {waiting.id} is queued. Needs 4 workers, and 3 are free.\n"
            eventually(lambda: command("watch", "--timeout=0.3", waiting.id, status=124).startswith(why))
            eventually(lambda: re.search(r"epoch \d+/1000000 .*━.* left  [\d,.]+ rows/s  accuracy", live.shown()))
            live.send_signal(signal.SIGINT)
            eventually(lambda: live.shown() and live.poll() is not None)
            assert live.returncode == 130
            assert live.shown().endswith(f"oarlock cancel --address {client.address} {job.id}\r\n")
            assert "Traceback" not in live.shown() and "\x1b[?25h" in live.shown()
        assert f"Cancel these first: {job.id}" in command("delete", job.id, status=3)
    finally:
        cancelled = command("cancel", job.id, waiting.id, "--json")
    assert [(each["state"], bool(each["started_at"])) for each in cancelled] == [
        ("cancelled", True),
        ("cancelled", False),
    ]
    assert "had already ended" in command("cancel", job.id)
    assert "was cancelled" in command("watch", job.id, status=1)
    saved = command("download", job.id, tmp_path, "--json")
    assert sorted(file["path"] for file in saved) == sorted(str(path) for path in tmp_path.rglob("*.*"))
    jobs.assert_close(job.model().params, oarlock.Model.load(tmp_path).params, 0)
    assert command("delete", job.id, waiting.id[:9], "--json") == [{"id": job.id}, {"id": waiting.id}]
    command("status", job.id, status=3)


def test_a_job_is_exported_by_its_id(command, ended, tmp_path):
    assert "ONNX Runtime gives the same" in command("export", ended[0][:6], tmp_path / "model.onnx")
    assert oarlock.Model.load(tmp_path / "model.onnx").params


def test_resume_follows_the_job_to_its_new_end(command, ended):
    shown = command("resume", ended[0], "--epochs", 3)
    assert re.search(rf"epoch 3 .*hits\\x1b.*\nJob {ended[0]} succeeded", shown) and "\x1b" not in shown


def test_time_left_goes_by_the_servers_clock_and_starts_afresh_after_a_pause(capsys, monkeypatch):
    monkeypatch.setattr(_display, "_SECONDS_BETWEEN_PLAIN_LINES", -1)
    start, display = datetime(2020, 1, 1, tzinfo=UTC), _display.Display("job", None)
    for seconds, step in ((0, 10), (10, 20), (5000, None), (5001, 20), (5003, 60)):
        at = start + timedelta(seconds=seconds)
        fields = {"epoch": 1, "epochs": 2, "steps": 100, "rows_per_second": 1234, "learning_rate": 1}
        progress = step and oarlock.Progress(step=step, metrics={"loss": 0.5}, **fields)
        display.show(at, progress or oarlock.StateChange(time=at, state="starting", detail=""))
    assert capsys.readouterr().err.splitlines()[1::2] == [
        "epoch 1/2  step 20/100  1m 20s left  1,234 rows/s  loss 0.5",
        "epoch 1/2  step 60/100  2s left  1,234 rows/s  loss 0.5",
    ]
