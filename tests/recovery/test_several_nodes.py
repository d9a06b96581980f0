"""Faults on an existing Ray cluster, whose workers are on other nodes than the server."""

import contextlib
import subprocess
import sys

import pytest

import oarlock
from tests.recovery.service import Service, actors, is_alive, result, story, until_it_has_checkpointed
from tests.support import jobs
from tests.support.ray_cluster import add_node, eventually, ray_cluster

READ_DEMAND = """
import sys
from ray.autoscaler.v2.sdk import get_cluster_status
demand = get_cluster_status(sys.argv[1]).resource_demands.cluster_constraint_demand
print(sum(bundles.count * bundles.bundle["CPU"] for each in demand for bundles in each.bundles_by_count))
"""


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster({"num_cpus": 0, "_system_config": {"enable_autoscaler_v2": True}}) as running:
        yield running


@pytest.fixture(scope="module")
def service(cluster, tmp_path_factory):
    flags = ("--ray", cluster.address, "--max-workers=2")
    with contextlib.closing(Service(tmp_path_factory.mktemp("state"), *flags)) as running:
        yield running


@pytest.fixture(scope="module")
def unbroken(service, cluster):
    """The first job, which waits for a cluster that has yet to grow."""

    def demand():
        return float(subprocess.check_output([sys.executable, "-c", READ_DEMAND, cluster.address], timeout=60))

    with pytest.raises(oarlock.JobRefused, match="asks for 3 CPU workers; the cluster can grow to 2"):
        service.submit(workers=3)
    job = service.submit()
    eventually(lambda: job.status().detail.endswith("now has 0. Ray has been asked for room for 2."))
    assert demand() == 2
    for _ in range(2):
        add_node(cluster, num_cpus=1)
    finished = result(job)
    eventually(lambda: demand() == 0)
    return finished


def lose_a_node(cluster):
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)


def test_a_job_waits_for_a_lost_node_and_outlives_its_server(service, cluster, unbroken):
    job = service.submit(step_seconds=0.4)
    until_it_has_checkpointed(job)
    lose_a_node(cluster)
    eventually(lambda: "the cluster now has 1" in job.status().detail)
    add_node(cluster, num_cpus=1)
    until_it_has_checkpointed(job)
    earlier = actors("Worker") + actors("KVStore")
    service.kill()
    eventually(lambda: not any(map(is_alive, earlier)))
    service.start()
    jobs.assert_same_training(result(job), unbroken)


def test_an_elastic_job_shrinks_and_grows_on_the_same_curve(service, cluster, unbroken):
    job = service.submit(step_seconds=0.8, min_workers=1)
    until_it_has_checkpointed(job)
    lose_a_node(cluster)
    eventually(lambda: (job.status().state, job.status().running_workers) == ("running", 1))
    add_node(cluster, num_cpus=1)
    jobs.assert_same_training(result(job), unbroken, 1e-4)
    assert [line.split()[1] for line in story(job) if line.startswith("running")] == ["2", "1", "2"]
    assert "queued: Growing from 1 to 2 workers." in story(job)
