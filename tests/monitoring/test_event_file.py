"""TensorBoard's files, read back by TensorBoard."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from oarlock_services.monitoring.event_file import EventFile
from tests.monitoring.service import add_job, open_store, record_step
from tests.support import jobs


def scalars(reader, tag):
    return [(event.step, event.value) for event in reader.Reload().Scalars(tag)]


@pytest.fixture
def store(tmp_path):
    opened = open_store(tmp_path)
    yield opened
    opened.close()


def test_a_resumed_job_has_one_file_with_its_whole_history(client, tmp_path):
    settings = {"train": jobs.rows(), "validation": jobs.rows(seed=1), "batch_size": 8, "metrics": ["ce"]}
    job = client.submit(jobs.classifier(), **settings, workers=1, epochs=2, name="../my run")
    job.wait(timeout=120, progress=False)
    history = job.resume(epochs=3).wait(timeout=120, progress=False).history
    (file,) = [path for path in job.download(tmp_path) if "tfevents" in path.name]
    assert file.parent == tmp_path / "tensorboard-my-run"
    reader = EventAccumulator(str(file.parent))
    expected = [(epoch.epoch, pytest.approx(epoch.metrics["validation"]["cross-entropy"])) for epoch in history]
    assert scalars(reader, "epoch_validation/cross-entropy") == expected and len(expected) == 3
    compute = job.status().progress.step_seconds["compute"]
    assert scalars(reader, "step_seconds/compute")[-1] == (9, pytest.approx(compute)) and compute > 0


def test_a_follower_sees_each_step_once_across_a_killed_server(store):
    job = add_job(store)
    first = EventFile(store, job)
    for step in (1, 2, 3):
        record_step(store, job, step, loss=step)
        first.catch_up()
    (path,) = store.files.of(job).outputs.glob("*/*")
    reader = EventAccumulator(str(path.parent))
    assert scalars(reader, "train/loss") == [(1, 1), (2, 2), (3, 3)]
    first.close()

    with path.open("ab") as torn:
        torn.write(b"\0" * 999)
    second = EventFile(store, job)
    for step in (4, 2, 3, 4, 5):
        record_step(store, job, step, loss=step)
        second.catch_up()
    second.close()
    for each in (reader, EventAccumulator(str(path.parent))):
        assert scalars(each, "train/loss") == [(step, step) for step in range(1, 6)]


def test_a_file_that_cannot_be_written_costs_one_warning(store, caplog):
    job = add_job(store, "blocked")
    (store.files.of(job).outputs / "tensorboard-blocked").touch()
    file = EventFile(store, job)
    for step in (1, 2):
        record_step(store, job, step)
        file.catch_up()
    file.close()
    assert caplog.text.count("goes on without its TensorBoard file") == 1
