"""One standing server, as a team uses it: users, environments, and scripts that go on."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile

import pytest

import oarlock
from oarlock_proto.v1 import training_pb2 as pb
from tests.monitoring.service import fetch
from tests.support import jobs
from tests.support.ray_cluster import TOKEN, eventually, served

SERVER_SECRET = "the-servers-own-secret"
COUNTER = """
    import os, pathlib, signal, sys, time
    attempt, notes = os.environ["OARLOCK_ATTEMPT"], pathlib.Path("notes.txt")
    def note(text):
        with notes.open("a") as file:
            file.write(text + "\\n")
    signal.signal(signal.SIGTERM, lambda *_: (note("saved"), sys.exit(0)))
    note(f"attempt {attempt} {sys.argv[1:]}")
    print("started", attempt)
    while attempt == "1" and sys.argv[1:] != ["quick"]:
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    state, cache = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("cache")
    variables = {"OARLOCK_TOKEN": TOKEN, "XDG_CACHE_HOME": str(cache), "UV_OFFLINE": "1", "SITE_NAME": "passed"}
    variables |= {"DATABASE_URL": SERVER_SECRET, "UV_PUBLISH_TOKEN": SERVER_SECRET}
    flags = "--workers=2", "--device=cpu", "--pass-env=SITE_*"
    with served(state, *flags, environment=variables) as (process, address), oarlock.connect(address, TOKEN) as client:
        client.state, client.process, client.cache = state, process, cache
        yield client


@pytest.fixture
def submit(server, tmp_path):
    (folder := tmp_path / "code").mkdir()
    submitted = []

    def submit(text, arguments=(), client=server, **options):
        (folder / "main.py").write_text(textwrap.dedent(text))
        submitted.append(client.submit_script(folder / "main.py", arguments, code_dir=folder, **options).id)
        return client.job(submitted[-1])

    submit.folder = folder
    yield submit
    for job in reversed(submitted):
        server.job(job).cancel()


@pytest.fixture
def member(server):
    clients = {}

    def member(name, **options):
        clients[name] = oarlock.connect(server.address, token := server.add_user(name, **options))
        clients[name].token = token
        return clients[name]

    yield member
    for client in clients.values():
        client.close()
    for user in server.users():
        server.remove_user(user.name)


def command(server, *words, token=TOKEN, cwd=None, **variables):
    environment = os.environ | {"OARLOCK_ADDRESS": server.address, "OARLOCK_TOKEN": token} | variables
    line = [sys.executable, "-m", "oarlock", *words]
    return subprocess.run(line, env=environment, cwd=cwd, capture_output=True, text=True, timeout=120)


def log(job):
    return "\n".join(line.text for line in job.logs())


def output(job):
    job.wait(120, progress=False)
    return log(job)


def files(job, folder):
    return {str(path.relative_to(folder)): path.read_text() for path in job.download(folder, overwrite=True)}


def test_a_restartable_script_gives_way_and_starts_again_among_its_files(submit, tmp_path):
    low = submit(COUNTER, workers=2, restartable=True)
    eventually(lambda: "notes.txt" in low.status().files)
    assert files(low, tmp_path / "out") == {"notes.txt": "attempt 1 []\n"}
    assert output(submit("print('urgent')", priority=1)) == "urgent"
    assert output(low) == "started 1\nstarted 2"
    assert files(low, tmp_path / "out") == {"notes.txt": "attempt 1 []\nsaved\nattempt 2 []\n"}


def test_any_ended_script_resumes_with_its_own_arguments_or_new_ones(server, submit, tmp_path):
    job = submit(COUNTER, ["quick"])
    output(job)
    assert command(server, "resume", job.id, "--", "--lr", "a b").stdout == "started 2\n"
    assert "Script      main.py --lr 'a b'" in command(server, "status", job.id).stdout
    output(job.resume())
    assert command(server, "resume", job.id, "--").returncode == 0
    expected = ["attempt 1 ['quick']", "attempt 2 ['--lr', 'a b']", "attempt 3 ['--lr', 'a b']", "attempt 4 []"]
    assert files(job, tmp_path / "out")["notes.txt"].splitlines() == expected
    status = job.status()
    assert 0 < status.running_seconds < (status.ended_at - status.started_at).total_seconds()
    with pytest.raises(oarlock.JobRefused, match="is a script, so it cannot be resumed with epochs"):
        job.resume(epochs=2)


def test_stored_files_come_back_as_they_were_and_can_be_deleted(submit, tmp_path):
    text = """
        import os, pathlib
        if os.environ["OARLOCK_ATTEMPT"] == "1":
            os.makedirs("worker-1/deep")
            for age, name in enumerate(["worker-1/deep/z", "tool", "old", "uploaded"]):
                pathlib.Path(name).write_text(name * 3_000_000 if name == "tool" else name)
                os.utime(name, (age, age))
            os.chmod("tool", 0o755), os.symlink("tool", "latest")
        else:
            print([os.stat(name).st_mtime for name in ("worker-1/deep/z", "tool", "old")], open("uploaded").read())
            print(os.access("tool", os.X_OK), os.access("old", os.X_OK), os.readlink("latest"), os.path.getsize("tool"))
            os.remove("old")
    """
    (submit.folder / "uploaded").write_text("as it was uploaded")
    output(job := submit(text))
    assert output(job.resume()) == "[0.0, 1.0, 2.0] uploaded\nTrue False tool 12000000"
    assert set(job.status().files) == {"worker-1/deep/z", "tool", "latest", "uploaded"}


def test_a_script_that_is_killed_every_time_runs_out_of_retries(submit):
    text = "import os; open('log' + os.environ['OARLOCK_ATTEMPT'], 'w').close(); os.kill(os.getpid(), 9)"
    with pytest.raises(oarlock.JobFailed, match="It was tried 4 times"):
        output(submit(text, restartable=True))
    mistaken = submit("raise KeyError(1)", restartable=True)
    with pytest.raises(oarlock.JobFailed, match="KeyError"):
        output(mistaken)
    assert mistaken.status().restarts == 0


def test_variables_reach_the_job_and_nothing_shows_their_values(server, submit):
    text = """
        import os, sys
        print(os.environ["KEY"][::-1], os.environ["LEVEL"], os.environ["SITE_NAME"])
        print(os.environ["KEY"], repr(os.environ["PEM"]), os.environ["PEM"], sep="\\n")
        sys.exit("Refused: " + os.environ["KEY"])
    """
    (submit.folder / "main.py").write_text(textwrap.dedent(text))
    flags = "--env", "KEY", "--env", "LEVEL=3", "--env=PEM=first line\nsecond=line"
    job = server.job(
        command(
            server, "submit", "--detach", *flags, "main.py", "hunter22", cwd=submit.folder, KEY="hunter22"
        ).stdout.strip()
    )
    with pytest.raises(oarlock.JobFailed, match=r"Refused: \$KEY"):
        output(job)
    assert log(job).splitlines()[:4] == ["22retnuh 3 passed", "$KEY", "'$PEM'", "$PEM"]
    assert json.loads(command(server, "status", "--json", job.id).stdout)["env"] == ["KEY", "LEVEL", "PEM"]
    assert b"hunter22" not in job._fetch().SerializeToString() + server.process.said().encode()
    assert "MISSING is not set here" in command(server, "submit", "--env", "MISSING", "main.py").stderr
    with pytest.raises(oarlock.JobRefused, match="cannot set CUDA_VISIBLE_DEVICES"):
        submit("", env={"CUDA_VISIBLE_DEVICES": "0"})


def test_a_job_has_neither_the_servers_secrets_nor_its_state(server, submit):
    text = """
        import os, sys
        state, server = sys.argv[1:]
        print("".join(os.environ.values()))
        for path in (f"{state}/jobs.sqlite", f"{state}/lock", f"/proc/{server}/root{state}/jobs.sqlite"):
            print(os.path.exists(path))
    """
    seen = output(submit(text, [str(server.state), str(server.process.pid)]))
    assert SERVER_SECRET not in seen and TOKEN not in seen
    if not server._cluster().hides_state:
        pytest.skip("This host allows no user namespaces.")
    assert seen.splitlines()[-3:] == ["False"] * 3


def write_wheel(folder, name, text, *requires):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", text)
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")


def test_requirements_are_installed_once_and_again_when_they_change(server, submit, tmp_path):
    write_wheel(submit.folder, "paddle", "ANSWER = 42", "numpy<2", "mxnet", "blade")
    write_wheel(submit.folder, "blade", "")
    (tmp_path / "base.txt").write_text("mxnet-cu101==1.6.0  # as it always was\r\n\r\nNumPy>=1.16\r\n", "utf-16")
    (tmp_path / "all.txt").write_text("-r base.txt\n--find-links .\npaddle \\\n ==1.0\n", "utf-8-sig")
    text = "import blade, paddle, mxnet; print(paddle.ANSWER, mxnet.nd.ones(1).asscalar())"
    first, second = (output(submit(text, requirements=tmp_path / "all.txt", workers=2)) for _ in range(2))
    assert "+ paddle==1.0" in first and "+ paddle" not in second
    assert "mxnet-cu101==1.6.0 is not installed" in second and second.count("42 1.0") == 1
    write_wheel(submit.folder, "paddle", "ANSWER = 43", "blade")
    assert "43 1.0" in output(submit(text, requirements=tmp_path / "all.txt"))
    assert "None" in output(submit("import importlib.util as u; print(u.find_spec('paddle'))"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [("no-such-package-here==1", "no-such-package-here was not found"), ("numpy==1.19.5", "Oarlock's own numpy")],
)
def test_a_failed_install_fails_the_job_with_its_reason(submit, line, reason):
    with pytest.raises(oarlock.JobFailed, match=f"(?s)requirements could not be installed.*{reason}"):
        output(job := submit("print('ran')", requirements=[line], restartable=True))
    assert "ran" not in log(job).split() and job.status().restarts == 0


def test_a_model_job_has_its_environment_too_and_shows_what_it_is(server, submit, tmp_path):
    def answer(label, prediction):
        import paddle

        return paddle.ANSWER + len(os.environ["WORDS"])

    write_wheel(submit.folder, "paddle", "ANSWER = 40")
    symbol, settings = jobs.recoverable_job(0)
    settings |= {"epochs": 1, "workers": 2, "metrics": [answer], "code_dir": submit.folder, "seed": 7}
    job = server.submit(symbol, **settings, env={"WORDS": "ab"}, requirements=["./paddle-1.0-py3-none-any.whl"])
    assert list(job.wait(120, progress=False).metrics["train"].values()) == [42]
    shown = json.loads(command(server, "status", "--json", job.id).stdout)["settings"]
    assert (shown["seed"], shown["batch_size"], shown["metrics"]) == (7, settings["batch_size"], ["custom"])
    assert shown["optimizer"] == settings["optimizer"] and "learning_rate" in shown["optimizer_params"]


def test_only_the_owner_or_the_server_changes_a_job(server, submit, member):
    ada, bob, watcher = member("ada"), member("bob"), member("watcher", read_only=True)
    job = submit(COUNTER, client=ada, request_id="one")
    assert watcher.job(job.id).status().owner == "ada"
    for client, why in ((bob, "belongs to ada"), (watcher, "read-only")):
        for change in ("cancel", "resume", "delete"):
            with pytest.raises(oarlock.JobRefused, match=why):
                getattr(client.job(job.id), change)()
        with pytest.raises(oarlock.JobRefused, match="server's own token"):
            client.add_user("eve")
    with pytest.raises(oarlock.JobRefused, match="read-only"):
        submit("", client=watcher)
    assert submit(COUNTER, client=bob, request_id="one").id != job.id
    port = int(server.process.said().partition("dashboard is at ")[2].partition("/\n")[0].rpartition(":")[2])
    assert fetch(port, "/metrics", watcher.token).status == 200
    assert server.job(job.id).cancel().state == "cancelled"
    server.remove_user("Watcher")
    assert fetch(port, "/metrics", watcher.token).status == 401
    with pytest.raises(oarlock.ServiceError, match="refused the token"):
        watcher.jobs()


def test_the_user_commands_and_a_limit_of_workers(server, submit, member):
    token = command(server, "user", "add", "ada", "--max-workers", "1").stdout.strip()
    assert not any(token.encode() in path.read_bytes() for path in server.state.rglob("*") if path.is_file())
    for name, why in (("ADA", "There is a user ada already"), ("a b", "cannot name a user")):
        refused = command(server, "user", "add", name)
        assert (refused.returncode, why in refused.stderr) == (3, True)
    with oarlock.connect(server.address, token) as ada:
        with pytest.raises(oarlock.JobRefused, match="ada may hold 1"):
            submit(COUNTER, client=ada, workers=2)
        submit(COUNTER, client=ada)
        second = submit(COUNTER, client=ada)
        assert second.status().detail == "ada may hold 1 worker at a time."
        assert command(server, "user", "set", "ada", "--max-workers", "0").returncode == 0
        eventually(lambda: second.status().state == "running")
    assert [user["name"] for user in json.loads(command(server, "user", "list", "--json").stdout)] == ["ada"]
    assert "OWNER" in command(server, "jobs", token=token).stdout
    assert server._connection.call("GetCluster", pb.GetClusterRequest()).caller.name == ""
