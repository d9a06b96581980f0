"""`oarlock run` and `oarlock submit`."""

import os
import subprocess
import sys

import psutil
import pytest

import oarlock
import oarlock_mx as mx
from tests.scripts.programs import write_program
from tests.support.compare import assert_close
from tests.support.ray_cluster import eventually


def command(folder, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    options = {"cwd": folder, "env": inherited | environment, "capture_output": True, "text": True, "timeout": 200}
    return subprocess.run([sys.executable, "-m", "oarlock", *arguments], **options)


def run(folder, *arguments):
    return command(folder, "run", "--device", "cpu", *arguments)


def weights_in(folder):
    return {name: array.asnumpy() for name, array in mx.model.load_params(str(folder / "out/net"), 2)[0].items()}


@pytest.fixture
def program(tmp_path):
    return write_program(tmp_path / "program")


@pytest.fixture(scope="module")
def on_one_worker(tmp_path_factory):
    folder = write_program(tmp_path_factory.mktemp("alone"))
    done = run(folder, "--shards", "2", "train.py")
    assert (done.returncode, done.stdout) == (0, "copy 0 of 1 on 2\n"), done.stderr
    return weights_in(folder)


def test_a_script_runs_as_under_python_and_so_do_its_children(tmp_path):
    (tmp_path / "show.py").write_text(
        "import collections, subprocess, sys, mxnet, mxnet.ndarray, oarlock_mx\n"
        "from mxnet.module.base_module import BaseModule\n"
        "print(sys.argv, __name__, BaseModule is oarlock_mx.mod.BaseModule, 'ray' in sys.modules, flush=True)\n"
        "collections.Mapping\n"
        "subprocess.run([sys.executable, '-c', 'import mxnet as mx; print(mx.nd.ones(1, mx.gpu(2)).context)'])\n"
        "import mxnet.rtc\n"
        "mxnet.rtc.CudaModule('')\n"
    )
    done = run(tmp_path, "show.py", "--workers", "9")
    assert (done.returncode, done.stdout) == (1, "['show.py', '--workers', '9'] __main__ True False\ngpu(2)\n")
    assert done.stderr.splitlines()[1].endswith('show.py", line 7, in <module>')
    assert "CudaModule is not supported" in done.stderr


def test_two_workers_give_one_workers_weights_and_the_scripts_status(program, on_one_worker):
    done = run(program, "--workers", "2", "train.py", "unhappy")
    assert (done.returncode, done.stdout) == (3, "copy 0 of 1 on 2\n"), done.stderr
    assert_close(weights_in(program), on_one_worker)


def test_two_replicas_give_the_same_weights(program, on_one_worker):
    done = run(program, "--replicas", "2", "train.py", "dist")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["copy 0 of 2 on 1", "copy 1 of 2 on 1"]), (
        done.stderr
    )
    assert_close(weights_in(program), on_one_worker)


def test_submit_keeps_the_log_the_metrics_and_the_files(client, program, on_one_worker, tmp_path):
    token = client._connection._metadata[0][1].removeprefix("Bearer ")
    flags = ["--workers", "2", "--output", str(tmp_path / "kept"), "train.py", "own", "unhappy"]
    done = command(program, "submit", *flags, OARLOCK_ADDRESS=client.address, OARLOCK_TOKEN=token)
    assert (done.returncode, done.stdout) == (1, "copy 0 of 1 on 2\n"), done.stderr
    assert "The script exited with status 3" in done.stderr
    assert_close(weights_in(tmp_path / "kept"), on_one_worker)
    events, *written, board = sorted(path.name for path in (tmp_path / "kept").rglob("*"))
    assert written == ["net-0002.params", "net-symbol.json", "out"]
    assert (events[:19], board[:12]) == ("events.out.tfevents", "tensorboard-")
    assert client.jobs()[0].status().last_epoch.metrics["train"]["accuracy"] > 0.5


def test_rebinding_for_every_batch_and_editing_the_arrays_give_the_same_on_two_workers(client, program, tmp_path):
    job = client.submit_script(program / "detect.py", workers=2, code_dir=program)
    done = run(program, "--shards", "2", "detect.py")
    assert done.returncode == 0, done.stderr
    job.wait(timeout=120, progress=False)
    job.download(tmp_path / "kept")
    assert_close(weights_in(tmp_path / "kept"), weights_in(program))


def test_an_error_on_another_worker_reaches_the_script(client, program):
    job = client.submit_script(program / "train.py", ["fail"], workers=2, code_dir=program)
    with pytest.raises(oarlock.JobFailed, match=r"(?s)Worker 1 on .* failed in forward.*MemoryError: too many boxes"):
        job.wait(progress=False)


def test_a_replica_that_leaves_early_hangs_nobody(client, program):
    job = client.submit_script(program / "train.py", ["dist", "quit"], replicas=2, code_dir=program)
    with pytest.raises(oarlock.JobFailed, match="Replica 1 ended while this one waited"):
        job.wait(timeout=120, progress=False)


def test_cancelling_ends_the_script_and_keeps_what_it_wrote(client, tmp_path):
    (tmp_path / "wait.py").write_text(
        "import os, time; open('early.txt', 'w').close(); print(os.getpid()); time.sleep(600)"
    )
    job = client.submit_script(tmp_path / "wait.py", code_dir=tmp_path)
    script = psutil.Process(int(next(job.logs(follow=True)).text))
    assert job.cancel().state == "cancelled"
    eventually(lambda: not psutil.wait_procs([script], 0.1)[1] or script.status() == psutil.STATUS_ZOMBIE)
    assert [path.name for path in job.download(tmp_path / "kept")] == ["early.txt"]


def test_a_script_that_cannot_run_is_refused(client, program, tmp_path):
    with pytest.raises(oarlock.JobRefused, match="must be a file in the job's directory"):
        client.submit_script(tmp_path / "elsewhere.py", code_dir=program)
    with pytest.raises(oarlock.JobRefused, match="Each of 2 replicas runs on one worker"):
        client.submit_script(program / "train.py", workers=4, replicas=2, code_dir=program)


def test_a_scripts_file_is_absolute_and_its_first_argument_is_as_typed(tmp_path):
    (tmp_path / "where.py").write_text("import sys; print(__file__, sys.argv[0])")
    assert run(tmp_path, "where.py").stdout.split() == [str(tmp_path.resolve() / "where.py"), "where.py"]
