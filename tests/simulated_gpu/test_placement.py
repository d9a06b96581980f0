"""Placing jobs on a cluster whose GPUs are declared. The workers compute on the simulated one."""

import os

import numpy as np
import pytest

import oarlock
from tests import simulated_gpu
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import ray_nodes, served_client

pytestmark = pytest.mark.simulated


def test_each_worker_gets_a_card_of_its_own_on_any_node(tmp_path, monkeypatch):
    for name, value in simulated_gpu.environment(SIMULATED_GPUS=2).items():
        monkeypatch.setenv(name, value)

    def tell(phase, call, data):
        if (phase, call) == ("forward", 1):
            print(os.getppid(), os.environ["CUDA_VISIBLE_DEVICES"], data.context)

    # The nodes have no CPUs to give, so a worker that asked for one would wait for ever.
    nodes = [{"num_cpus": 0, "num_gpus": count} for count in (2, 1)]
    with ray_nodes(*nodes) as address, served_client(tmp_path, "--ray", address) as client:
        with pytest.raises(oarlock.JobRefused, match="asks for 4 GPU workers; the cluster has 3"):
            jobs.train(client, jobs.classifier(), workers=4)
        net = jobs.classifier(passing_through(tell))
        job = client.submit(net, train=jobs.rows(), batch_size=6)
        params = job.wait(progress=False).params
        lines = [line.text for line in job.logs()]
        # Both nodes are on this host, so their first cards are one.
        (fallback,) = [line for line in lines if "not NCCL" in line]
        places = [line.split() for line in lines if line is not fallback]
        assert "share a GPU" in fallback
        np.testing.assert_allclose(
            params["layer_weight"], jobs.train(client, net, batch_size=6).params["layer_weight"], atol=1e-6
        )
    assert len({node for node, _, _ in places}) == 2
    assert sorted(place[1:] for place in places) == [["0", "gpu(0)"], ["0", "gpu(0)"], ["1", "gpu(0)"]]
