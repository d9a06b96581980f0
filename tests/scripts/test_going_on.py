"""A restartable script's loops skip their finished epochs, and end as an unbroken run does."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.restarts.holdings import Holdings
from tests.scripts.as_worker import run_as_worker

PROGRAM = Path(__file__).parents[1] / "support" / "restartable.py"
LOOPS = ["arrays", "twice", "own_iterator", "prefetched", "records", "buckets", "executors", "estimator", "own_loop"]


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Gives the epochs that were trained, the weights, Oarlock's remarks, and the reports."""

    def attempt(folder, *arguments, die_at="", job_id="1a"):
        (folder := tmp_path / folder).mkdir(exist_ok=True)
        shutil.copy(PROGRAM, folder / "main.py")
        monkeypatch.setenv("DIE_AT", str(die_at))
        log, *reports = run_as_worker(folder, arguments, shards=2, is_restartable=True, job_id=job_id, attempt=1)
        remarks = "\n".join(re.findall("Oarlock: (.*(?:checkpoint|beginning).*)", log))
        return "".join(re.findall(r"trained (\d)", log)), dict(np.load(folder / "weights-0.npz")), remarks, reports

    return attempt


def assert_same(weights, expected):
    assert weights.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(weights[name], expected[name])] == []


def test_every_kind_of_loop_goes_on_exactly(attempt):
    arguments = (*LOOPS, "--contexts=2")
    _, expected, _, (_, epochs) = attempt("unbroken", *arguments)
    assert attempt("broken", *arguments, die_at=2)[0] == "01" * len(LOOPS)
    trained, weights, remarks, (later_steps, later_epochs) = attempt("broken", *arguments)
    assert trained == "23" + "230123" + "23" * 7, remarks
    assert "could not" not in remarks
    assert_same(weights, expected)
    assert [each.epoch for each in later_epochs] == [
        each.epoch for each in epochs if each.epoch in range(9, 13) or (each.epoch - 1) % 4 > 1
    ]
    assert later_steps[0].step > 10

    trained, weights, remarks, _ = attempt("broken", *arguments)
    assert trained == "3", remarks
    assert_same(weights, expected)


def test_stored_checkpoints_still_fit_the_program_that_wrote_them(tmp_path):
    """The fixture is a seeded program that was cut off in each loop's third epoch. Add others, and never remake it."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/loops-v1.zip", tmp_path)
    log, *_ = run_as_worker(tmp_path, [*LOOPS, "--seeded"], shards=2, is_restartable=True, job_id="1a", attempt=1)
    assert "".join(re.findall(r"trained (\d)", log)) == "23" + "230123" + "23" * 7, log
    assert "could not" not in log


def test_a_new_attribute_that_is_unused_leaves_a_checkpoint_fitting():
    def digest(**attributes):
        optimizer = mx.optimizer.SGD()
        vars(optimizer).update(attributes)
        return Holdings({"model": {"optimizer": optimizer}}).digests["model"]

    assert digest(flag=False, cache={}, hook=None) == digest()
    assert len({digest(), digest(flag=True), digest(cache={1: 2}), digest(clip_gradient=0)}) == 4


def test_a_checkpoint_serves_more_epochs_and_no_other_settings(attempt, tmp_path):
    loops = ("arrays", "own_iterator", "estimator", "own_loop")
    expected = attempt("unbroken", *loops, "--epochs", "3")[1]
    attempt("resumed", *loops, "--epochs", "2")
    trained, weights, remarks, _ = attempt("resumed", *loops, "--epochs", "3")
    assert trained == "222" + "12", remarks
    assert_same(weights, expected)

    # Only the iterator reads the noise, but a loop of one's own may read anything.
    trained, _, remarks, _ = attempt("resumed", *loops, "--epochs", "3", "--noise=0.5")
    assert (trained, remarks.count("has other arguments")) == ("012" * 2, 2), remarks

    trained, _, remarks, _ = attempt("resumed", "arrays", "estimator", "--epochs", "3", "--rate=0.5")
    assert (trained, remarks.count("no checkpoint began with this model")) == ("012" * 2, 2), remarks


def test_an_unseeded_script_goes_on_but_not_from_a_damaged_file_or_another_jobs(attempt, tmp_path):
    attempt("job", "arrays", die_at=3)
    trained, expected, *_ = attempt("job", "arrays")
    assert trained == "3"
    (file,) = (tmp_path / "job" / "oarlock-checkpoints").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    trained, weights, remarks, _ = attempt("job", "arrays")
    assert (trained, "it is damaged" in remarks) == ("0123", True)
    assert_same(weights, expected)
    trained, weights, remarks, _ = attempt("job", "arrays", job_id="2b")
    assert (trained, remarks) == ("0123", "")
    assert not np.array_equal(weights["arrays"], expected["arrays"])
