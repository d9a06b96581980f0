"""A job's result depends on its shards, and not on the workers that run them."""

import pytest

from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.ray_cluster import served_client


@pytest.fixture(scope="module")
def job():
    return jobs.sharded_job()


@pytest.fixture(scope="module")
def on_one_worker(client, job):
    return jobs.train(client, job[0], workers=1, **job[1])


def assert_same(result, expected):
    assert_close([result.params, result.metrics], [expected.params, expected.metrics], 1e-5)


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_any_number_of_workers_agrees(workers, client, job, on_one_worker):
    assert_same(jobs.train(client, job[0], workers=workers, **job[1]), on_one_worker)


def test_workers_agree_on_the_steps_that_float16_skips(client):
    data, labels = jobs.rows()
    # Only the second worker's part of the second batch overflows.
    data[15] *= 3000
    labels[15] = (data[15].argmax() + 1) % 3
    settings = {"train": (data, labels), "dtype": "float16", "shards": 2, "shuffle": False}
    alone, together = (jobs.train(client, jobs.classifier(), workers=workers, **settings) for workers in (1, 2))
    assert [result.history[0].skipped_steps for result in (alone, together)] == [1, 1]
    assert_same(together, alone)


def test_sync_batch_norm_on_workers_is_batch_norm_over_the_whole_batch(client):
    """The third worker has no rows of the last batch."""
    (plain, settings), (synchronized, _) = jobs.normalized_job(False), jobs.normalized_job(True)
    whole = jobs.train(client, plain, **settings)
    assert_same(jobs.train(client, synchronized, workers=3, shards=5, **settings), whole)


def test_other_shards_give_another_result(client, job, on_one_worker):
    with pytest.raises(AssertionError):
        assert_same(jobs.train(client, job[0], **job[1] | {"shards": 2}), on_one_worker)


def test_two_nodes_agree(two_nodes, job, on_one_worker, tmp_path):
    with served_client(tmp_path, "--ray", two_nodes) as client:
        submitted = client.submit(job[0], workers=4, **job[1])
        assert_same(submitted.wait(progress=False), on_one_worker)
        (running,) = (event for event in submitted.events() if getattr(event, "state", "") == "running")
        assert "exchanging through shared memory, and TCP between 2 hosts" in running.detail
