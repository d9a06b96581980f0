"""What a release has stored opens whole in every later one. Add a fixture for each new version, and never remake one.

`store-v1.zip` is the state folder of a server that was killed. Its checkpoints are version 1 too, and its jobs are:

    finished, cancelled    the same three epochs of Adam, BatchNorm and Dropout; the second was cancelled at step 1074
    with code              finished, with both kinds of custom operator and a metric, pickled by Python 3.11
    script                 failed, with a log and a file
    running, queued

`store-v2.zip` has the user "ada", whose token is in its file `ada`, and these of hers:

    rates                  a sweep over a script, with two trials
    unbroken, broken       one restartable script that has a variable; the second exited in the third epoch of `fit`
"""

import shutil
import sys
from pathlib import Path

import pytest

import oarlock
from tests.recovery.service import result, story
from tests.support import jobs
from tests.support.ray_cluster import eventually, served, served_client


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/store-v1.zip", state)
    with served_client(state, "--workers=2", "--device=cpu") as client:
        found = {job.status().name: job for job in client.jobs()}
        eventually(lambda: found["running"].status().state == "running")
        found["running"].cancel()
        yield found


def test_every_job_is_there_with_its_history_log_and_files(stored, tmp_path):
    assert list(stored) == ["queued", "running", "script", "with code", "cancelled", "finished"]
    assert stored["running"].status().restarts == 1
    assert [epoch.epoch for epoch in result(stored["queued"]).history] == [1]
    assert [epoch.epoch for epoch in result(stored["finished"]).history] == [1, 2, 3]
    with pytest.raises(oarlock.JobFailed, match="exited with status 3"):
        result(stored["script"])
    assert [line.text for line in stored["script"].logs()] == ["some output"]
    assert [path.read_text() for path in stored["script"].download(tmp_path)] == ["saved"]


def test_a_migrated_job_shows_what_it_is_and_a_script_starts_again(stored):
    finished, script = stored["finished"].status(), stored["script"].status()
    assert (finished.settings["optimizer"], finished.settings["epochs"], finished.owner) == ("adam", 3, None)
    assert finished.running_seconds == pytest.approx(
        (finished.ended_at - finished.started_at).total_seconds(), abs=0.01
    )
    assert script.settings["script"].endswith(".py")
    with pytest.raises(oarlock.JobFailed, match="exited with status 3"):
        result(stored["script"].resume())
    assert "for attempt 2" in " ".join(story(stored["script"]))


def test_a_checkpoint_goes_on_to_the_result_that_its_release_gave(stored):
    assert stored["cancelled"].status().checkpoint_step == 1074
    jobs.assert_same_training(result(stored["cancelled"].resume()), result(stored["finished"]), 1e-3)


def test_version_2_has_its_user_and_sweep_and_its_script_goes_on(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/store-v2.zip", state := tmp_path / "state")
    token = (state / "ada").read_text()
    with served(state, "--workers=1", "--device=cpu") as (_, address), oarlock.connect(address, token) as client:
        sweep = client.sweeps()[0].status()
        assert (sweep.owner, sweep.best.values, len(sweep.trials)) == ("ada", {"rate": 0.5}, 2)
        found = {job.status().name: job for job in client.jobs()}
        result(found["broken"].resume())
        *earlier, last = [line.text for line in found["broken"].logs() if line.text.startswith(("epoch", "weight"))]
        assert earlier == [f"epoch {epoch}" for epoch in (0, 1, 2, 2, 3)]
        unbroken = next(line.text for line in found["unbroken"].logs() if line.text.startswith("weight"))
        assert float(last.split()[1]) == pytest.approx(float(unbroken.split()[1]), 1e-4)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="pickled code runs only on the Python that pickled it")
def test_pickled_code_still_finds_what_it_names(stored):
    resumed = result(stored["with code"].resume(epochs=2))
    assert (resumed.params["scale_calls"].item(), resumed.metrics) == (20, {"train": {"rows": 40}})
