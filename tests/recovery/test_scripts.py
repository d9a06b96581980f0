"""Faults under restartable scripts, which must end with the weights of an unbroken run."""

import contextlib

import pytest

from tests.recovery.service import Service, actors, script_weights, story, until_it_has_stored_an_epoch
from tests.support.ray_cluster import add_node, eventually, ray_cluster

PAUSE = 2


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}) as running:
        yield running


@pytest.fixture(scope="module")
def service(cluster, tmp_path_factory):
    flags = ("--ray", cluster.address, "--max-workers=2")
    with contextlib.closing(Service(tmp_path_factory.mktemp("state"), *flags)) as running:
        yield running


def assert_it_went_on(job, times):
    lines = [line.text for line in job.logs() if line.worker == 0]
    assert sum("Going on from the checkpoint" in line for line in lines) >= times, (story(job), lines)


def test_a_script_outlives_a_follower_and_its_own_worker(service):
    unbroken = script_weights(service.submit_script("arrays", "own_loop", workers=2))
    job = service.submit_script("arrays", "own_loop", workers=2, pause=PAUSE)
    for runs_script in (False, True):
        until_it_has_stored_an_epoch(job)
        (victim,) = (worker for worker in actors("Worker") if bool(worker.children()) == runs_script)
        victim.kill()
        eventually(lambda: job.status().state != "running")
    assert script_weights(job) == unbroken
    assert_it_went_on(job, 2)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_script_outlives_a_kvstore_that_was_started_for_its_sums(service, replicas):
    unbroken = script_weights(service.submit_script("own_iterator", workers=2, replicas=replicas))
    job = service.submit_script("own_iterator", workers=2, replicas=replicas, pause=PAUSE)
    until_it_has_stored_an_epoch(job)
    max(actors("KVStore"), key=lambda actor: actor.create_time()).kill()
    assert script_weights(job) == unbroken
    assert_it_went_on(job, 1)


def test_replicas_outlive_a_node_and_their_server(service, cluster):
    unbroken = script_weights(service.submit_script("own_iterator", "estimator", workers=2, replicas=2))
    job = service.submit_script("own_iterator", "estimator", workers=2, replicas=2, pause=PAUSE)
    until_it_has_stored_an_epoch(job)
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    eventually(lambda: job.status().state != "running")
    add_node(cluster, num_cpus=1)
    until_it_has_stored_an_epoch(job)
    service.kill()
    service.start()
    assert script_weights(job) == unbroken
    assert_it_went_on(job, 2)
