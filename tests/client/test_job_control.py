"""Pre-empting and resuming jobs, seen from the client."""

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from oarlock_engine.support import notices
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually


def submit(client, step_seconds=0.0, **changes):
    symbol, settings = jobs.recoverable_job(step_seconds)
    return client.submit(symbol, **settings | {"workers": 1} | changes)


@pytest.fixture(scope="module")
def unbroken(client):
    return submit(client).wait(timeout=120, progress=False)


def test_a_job_that_is_preempted_cancelled_and_extended_ends_as_an_unbroken_one(client, unbroken, tmp_path):
    job = submit(client, step_seconds=0.3, epochs=2)
    eventually(lambda: job.status().progress)
    with pytest.raises(oarlock.JobRefused, match="has not ended"):
        job.resume()
    urgent = client.submit(jobs.classifier(), train=jobs.rows(), batch_size=8, workers=4, priority=1)
    eventually(lambda: job.status().state == "queued")
    assert job.status().detail.startswith(f"Giving way to job {urgent.id}.")
    gave_way_at = job.status().checkpoint_step
    assert 0 < gave_way_at == job.status().progress.step
    urgent.cancel()

    eventually(lambda: job.status().progress.step > gave_way_at)
    assert job.cancel().checkpoint_step > gave_way_at
    assert [path.name[:6] for path in job.download(tmp_path)] == ["checkp", "checkp", "events"]
    mx.model.load_checkpoint(str(tmp_path / "checkpoint"), int(min(tmp_path.iterdir()).stem[-4:]))

    job.resume().wait(timeout=120, progress=False)
    with pytest.raises(oarlock.JobRefused, match=r"finished epoch 2.*more epochs"):
        job.resume()
    with pytest.raises(oarlock.JobRefused, match="shards=4 would leave"):
        job.resume(epochs=3, workers=5)
    jobs.assert_same_training(job.resume(epochs=3).wait(timeout=120, progress=False), unbroken)
    names = [path.name for path in job.download(tmp_path / "end") if "tfevents" not in path.name]
    assert (names, job.status().restarts) == (["model-0002.params", "model-0003.params", "model-symbol.json"], 3)
    job.delete()
    with pytest.raises(oarlock.JobNotFound):
        job.status()


def test_a_job_goes_on_with_other_workers(client, unbroken):
    job = submit(client, epochs=1, workers=2, checkpoint_every=3)
    job.wait(timeout=120, progress=False)
    jobs.assert_same_training(job.resume(epochs=3, workers=3).wait(timeout=120, progress=False), unbroken, 1e-4)


def test_a_failed_job_goes_on_once_its_cause_is_mended_and_reads_each_row_once(client, tmp_path):
    mended, seen = tmp_path / "mended", tmp_path / "seen"

    def visit(phase, call, data):
        if phase == "forward":
            if call == 3 and not mended.exists():
                raise OSError("the share is down")
            with seen.open("a") as file:
                print(*data.asnumpy().astype(int).ravel(), file=file)

    net = mx.sym.MakeLoss(passing_through(visit)(mx.sym.var("data")) * mx.sym.var("gain_bias", shape=(4, 1)))
    job = client.submit(net, train=np.arange(20).reshape(20, 1), batch_size=4, workers=1, checkpoint_every=2)
    with pytest.raises(oarlock.JobFailed, match="the share is down"):
        job.wait(timeout=120, progress=False)
    mended.touch()
    job.resume().wait(timeout=120, progress=False)
    rows = list(map(int, seen.read_text().split()))
    assert rows != sorted(rows) == list(range(20))


def test_a_job_says_what_it_waits_for_once_and_until_it_goes_on(client, tmp_path, capsys):
    reason, turned = "Waiting for the tide.", tmp_path / "turned"

    def visit(phase, number, data):
        if (phase, number) == ("forward", 1):
            notices.tell_of_wait(reason)
            notices.tell_of_wait(reason)
            eventually(turned.exists)

    job = client.submit(jobs.classifier(passing_through(visit)), train=jobs.rows(), batch_size=8, workers=1)
    eventually(lambda: job.status().waiting == reason)
    turned.touch()
    job.wait(timeout=120)
    assert list(job.events()).count(oarlock.Waiting(reason=reason)) == 1
    assert reason in capsys.readouterr().err and not job.status().waiting
