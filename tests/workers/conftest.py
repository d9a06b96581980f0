import pytest


@pytest.fixture(scope="package")
def two_nodes():
    """The address of a cluster of two nodes with two CPUs each, which this process has joined."""
    ray = pytest.importorskip("ray")
    from tests.support.ray_cluster import ray_nodes

    with ray_nodes({"num_cpus": 2}, {"num_cpus": 2}) as address:
        ray.init(address=address, log_to_driver=False)
        yield address
        ray.shutdown()
