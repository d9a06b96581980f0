import contextlib
import os
import shutil

import pytest

from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.checkpoint_store import CheckpointPosition
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.scheduling.attempt import Attempt
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.settings import StartupError
from oarlock_services.store.users import Users
from tests.monitoring.service import EmptyCluster, add_job, open_store


@pytest.fixture
def store(tmp_path):
    opened = open_store(tmp_path)
    yield opened
    opened.close()


def stores_a_new_checkpoint(store, job_id, position):
    attempt = Attempt(store, job_id, 1)
    with attempt._receiving(position):
        pass
    return attempt.history.has_checkpointed


def test_storing_the_same_checkpoint_again_earns_no_more_retries(store):
    job_id = add_job(store)
    positions = [CheckpointPosition(7, 0), CheckpointPosition(7, 1), CheckpointPosition(7, 1)]
    assert [stores_a_new_checkpoint(store, job_id, position) for position in positions] == [True, True, False]


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda folder: (folder / "checkpoints/.DS_Store").touch()], ids=["removed", "littered"]
)
def test_a_job_can_end_whatever_was_done_to_its_folder(harm, store):
    job_id = add_job(store)
    harm(store.files.of(job_id).folder)
    dispatcher = Dispatcher(store, EmptyCluster("cpu"), Limits(), Users(store))
    try:
        dispatcher.cancel(job_id)
    finally:
        dispatcher.close(0)
    assert store.job(job_id).state == pb.JOB_STATE_CANCELLED


def test_a_checkpoint_is_stored_after_a_backup_has_dropped_the_empty_folders(store):
    files = store.files.of(job_id := add_job(store))
    (files.folder / "checkpoints").rmdir()
    assert stores_a_new_checkpoint(store, job_id, CheckpointPosition(3, 0))
    assert files.position() == (3, 0)


def test_a_store_that_has_lost_its_database_is_refused_with_its_files_intact(store, tmp_path):
    files = store.files.of(add_job(store))
    store.close()
    (tmp_path / "jobs.sqlite").unlink()
    with pytest.raises(StartupError, match=r"jobs\.sqlite is missing"):
        open_store(tmp_path)
    assert files.inputs.is_dir()


def test_deleting_a_job_gives_its_logs_room_back_to_the_disk(store, tmp_path):
    job_id = add_job(store)
    for _ in range(8):
        store.append_log(job_id, 0, "x" * 2**20)
    store.delete(job_id)
    assert sum(path.stat().st_size for path in tmp_path.glob("jobs.sqlite*")) < 2**20


def end(store, job_id):
    (store.files.of(job_id).outputs / "model.txt").write_text("trained")
    ended = pb.Event(state=pb.StateChange(state=pb.JOB_STATE_SUCCEEDED))
    return store.record(job_id, ended, files=store.files.of(job_id).list_outputs())


@pytest.mark.parametrize("is_empty", [False, True], ids=["older", "empty"])
def test_jobs_that_the_database_lacks_are_taken_back_and_nothing_is_removed(is_empty, store, tmp_path, caplog):
    first = add_job(store, script=pb.ScriptJob(script="a.py"))
    store.close()
    older, store = (tmp_path / "jobs.sqlite").read_bytes(), open_store(tmp_path)
    ended = {job_id: end(store, job_id) for job_id in (first, add_job(store))}
    store.close()
    (tmp_path / "jobs.sqlite").write_bytes(b"" if is_empty else older)
    for name in ("jobs/notes.txt", "jobs/0123456789ab/inputs/x", "uploads/mine/photo.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    before = set(tmp_path.glob("*/**/*"))
    with contextlib.closing(open_store(tmp_path)) as store:
        assert {job_id: store.job(job_id) for job_id in ended} == ended
    assert set(tmp_path.glob("*/**/*")) == before
    assert "jobs/0123456789ab is of no job" in caplog.text


def test_a_job_can_be_deleted_while_the_database_takes_no_write(store, tmp_path):
    doomed, other = add_job(store), add_job(store)
    store._writer.execute("PRAGMA query_only = ON")
    store.delete(doomed)
    assert [job.id for _, job in store.page(None, 9)] == [other]
    assert not list(tmp_path.glob(f"jobs/{doomed}*/*"))
    store.close()
    with contextlib.closing(open_store(tmp_path)) as store:
        assert store.counts() == {pb.JOB_STATE_QUEUED: 1}
    assert os.listdir(tmp_path / "jobs") == [other]
