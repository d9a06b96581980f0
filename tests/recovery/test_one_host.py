"""Faults on a server with a Ray of its own."""

import contextlib
import ctypes
import os
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import oarlock
from tests.recovery.service import Service, actors, is_alive, result, story, until_it_has_checkpointed
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    flags = ("--workers=2", "--device=cpu", "--step-deadline=10", "--max-retries=1", "--checkpoint-interval=0.5")
    with contextlib.closing(Service(tmp_path_factory.mktemp("state"), *flags)) as running:
        yield running


@pytest.fixture(scope="module")
def unbroken(service):
    return result(service.submit())


def test_a_job_outlives_a_killed_worker_a_killed_kvstore_and_a_frozen_worker(service, unbroken):
    job = service.submit(step_seconds=0.6, checkpoint_every=None)
    for kind, harm in (("Worker", "kill"), ("KVStore", "kill"), ("Worker", "suspend")):
        until_it_has_checkpointed(job)
        victim = actors(kind, service.process.pid)[-1]
        getattr(victim, harm)()
        eventually(lambda: job.status().state != "running")
        eventually(lambda: not is_alive(victim))  # noqa: B023
    jobs.assert_same_training(result(job), unbroken)
    losses = [line for line in story(job) if line.endswith("Retry 1 of 1.")]
    for line, cause in zip(losses, ("died", "The kvstore was lost", "deadline of 10 s"), strict=True):
        assert cause in line
    assert re.search(r"(?s)Worker \d on \S+ was here:.*trainer\.py", "\n".join(line.text for line in job.logs()))
    assert len(list((service.state / "jobs" / job.id / "checkpoints").iterdir())) == 1


def test_a_step_that_holds_the_interpreter_for_ever_is_reported_with_its_stack(service):
    def hold_the_interpreter(*_):
        ctypes.PyDLL(None).sleep(600)
        ctypes.PyDLL(None).sleep(600)

    job = service.client.submit(jobs.classifier(passing_through(hold_the_interpreter)), train=jobs.rows(), batch_size=8)
    with pytest.raises(oarlock.JobFailed, match=r"deadline of 10 s\. Worker 0 on .* tried 2 times") as failure:
        result(job)
    assert "in hold_the_interpreter" in failure.value.traceback


def test_a_script_that_ends_well_keeps_its_files_though_an_idle_worker_was_lost(service, tmp_path):
    (tmp_path / "wait.py").write_text(
        "import os, sys, time\nprint(os.getppid())\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.1)\n"
        "open('model.txt', 'w').close()"
    )
    job = service.client.submit_script(tmp_path / "wait.py", [str(tmp_path / "go")], workers=2, code_dir=tmp_path)
    first = int(next(line.text for line in job.logs(follow=True) if line.text.isdecimal()))
    (idle,) = (worker for worker in actors("Worker", service.process.pid) if worker.pid != first)
    idle.kill()
    (tmp_path / "go").touch()
    result(job)
    assert [path.name for path in job.download(tmp_path / "kept")] == ["model.txt"]


def test_cancel_frees_frozen_workers(service):
    job = service.submit(step_seconds=0.6)
    until_it_has_checkpointed(job)
    frozen = actors("Worker", service.process.pid)
    for worker in frozen:
        worker.suspend()
    assert job.cancel().state == "cancelled"
    eventually(lambda: not any(map(is_alive, frozen)), 15)


def test_a_killed_server_loses_no_job_and_its_streams_have_no_gap(service, unbroken, tmp_path):
    job, waiting = service.submit(step_seconds=0.4), service.submit()
    with ThreadPoolExecutor(2) as callers:
        watched = callers.submit(lambda: list(job.events()))
        until_it_has_checkpointed(job)
        earlier = psutil.Process(service.process.pid).children(recursive=True)
        earlier_folder = (service.state / "ray").readlink()
        actors("Worker", service.process.pid)[0].suspend()
        service.kill()
        late = callers.submit(service.submit, workers=1)
        service.start()
        assert not any(map(is_alive, earlier))
        assert not earlier_folder.exists()
        assert watched.result(200) == list(job.events())
        late.result(60).cancel()
    assert "queued: The server stopped." in story(job)
    for each in (job, waiting):
        jobs.assert_same_training(result(each), unbroken)


def test_a_script_is_never_run_twice(service, tmp_path):
    (tmp_path / "once.py").write_text("import time\nprint('begun')\ntime.sleep(600)")
    job = service.client.submit_script(tmp_path / "once.py", code_dir=tmp_path)
    eventually(lambda: list(job.logs()))
    actors("Worker", service.process.pid)[0].kill()
    with pytest.raises(oarlock.JobFailed, match=r"Worker 0 on .* died"):
        result(job)
    assert job.status().restarts == 0


SAVING = "import os, time\nopen('net-0001.params', 'w').write('weights')\nprint(os.getpid())\ntime.sleep(600)"


@pytest.mark.parametrize("fault", ["worker killed", "server killed", "worker frozen", "script frozen"])
def test_a_script_keeps_its_files_through(fault, service, tmp_path):
    (tmp_path / "save.py").write_text(SAVING)
    job = service.client.submit_script(tmp_path / "save.py", code_dir=tmp_path)
    script = psutil.Process(int(next(job.logs(follow=True)).text))
    folder, victim = script.cwd(), script if fault == "script frozen" else script.parent()
    if fault == "server killed":
        service.kill()
        service.start()
    else:
        victim.kill() if fault == "worker killed" else victim.suspend()
    with pytest.raises(oarlock.JobFailed, match=r"died|server stopped|frozen for over the deadline of 10 s"):
        result(job)
    assert [path.read_text() for path in job.download(tmp_path / "kept")] == ["weights"]
    assert not (is_alive(script) or os.path.exists(folder))


def test_a_disk_that_takes_no_more_fails_the_write_and_spoils_nothing(service, unbroken):
    job = service.submit(step_seconds=0.3)
    until_it_has_checkpointed(job)
    saved = job.status().checkpoint_step
    # As on a full disk, files can be made but not written. The limit is the server's alone: Ray has started already.
    allowed = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, allowed[1]))
    try:
        with pytest.raises(oarlock.JobRefused, match="disk is full or failing"):
            service.submit()
        eventually(lambda: not actors("Worker", service.process.pid))
        time.sleep(1.5)
        assert job.status().checkpoint_step >= saved
    finally:
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, allowed)
    with pytest.raises(oarlock.JobFailed, match="disk is full or failing"):
        result(job)
    assert os.listdir(service.state / "uploads") == []
    jobs.assert_same_training(result(job.resume()), unbroken)


def test_a_server_whose_own_ray_has_died_ends_and_the_next_goes_on(service, unbroken):
    job = service.submit(step_seconds=0.3)
    until_it_has_checkpointed(job)
    (raylet,) = (child for child in psutil.Process(service.process.pid).children() if child.name() == "raylet")
    raylet.kill()
    assert service.process.wait(120) == 1
    service.start()
    jobs.assert_same_training(result(job), unbroken)


def test_a_sweep_outlives_a_killed_server_and_a_stopped_one(service, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(
        "import os, sys, time, oarlock\n"
        "oarlock.report(loss=float(sys.argv[1]))\n"
        "while sys.argv[1] == '1' and not os.path.exists(sys.argv[2]):\n"
        "    time.sleep(0.05)\n"
    )
    arguments, vary = ["{a}", str(tmp_path / "go")], {"a": [2, 1, 3]}
    sweep = service.client.sweep(code / "train.py", arguments, vary=vary, minimize="loss", parallel=1, code_dir=code)
    cut_off = []
    for is_killed in (True, False):
        eventually(lambda: any(each.score == 1 and each.job.id not in cut_off for each in sweep.status().trials), 120)
        cut_off.append(sweep.status().trials[1].job.id)
        if is_killed:
            service.kill()
        service.start()
    (tmp_path / "go").touch()
    ended = sweep.wait(200, progress=False)
    assert [(each.score, each.state) for each in ended.trials] == [(score, "succeeded") for score in vary["a"]]
    made = {job.id for job in service.client.jobs() if job.status().sweep == sweep.id}
    assert made == {*cut_off, *(each.job.id for each in ended.trials)} and len(made) == 5
