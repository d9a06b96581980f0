"""Jobs on GPU workers, through the whole service."""

import ctypes
import re

import pytest

import oarlock_mx as mx
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import passing_through
from tests.support.training import fit

pytest.importorskip("ray")
oarlock = pytest.importorskip("oarlock")
CARDS = mx.context.num_gpus()


@pytest.fixture(scope="module")
def job():
    net, settings = jobs.sharded_job()
    return net, settings | {"epochs": 3, "shuffle": True}


@pytest.fixture(scope="module")
def on_cpu(job):
    with mx.cpu():
        return fit(job[0], **job[1])


def cluster(workers):
    if not CARDS:
        pytest.skip("there is no GPU")
    return oarlock.local(workers, "gpu")


def assert_same(result, on_cpu):
    assert_close(
        [dict(sorted(result.params.items())), result.metrics["train"]],
        [dict(sorted(on_cpu.params.items())), on_cpu.train],
        1e-4,
    )


def test_two_workers_sharing_a_card_match_the_cpu(job, on_cpu):
    with cluster(2 * CARDS) as client:
        submitted = client.submit(job[0], workers=2, **job[1])
        assert_same(submitted.wait(progress=False), on_cpu)
        assert submitted.status().kernels["Convolution"] == {"cudnn": 1}
        assert [str(line) for line in submitted.logs() if "not used" in line.text] == []
        crowded = client.submit(job[0], **job[1] | {"workers": CARDS + 1, "shards": CARDS + 1, "epochs": 1})
        crowded.wait(progress=False)
        assert re.search(r"not NCCL: workers \d and \d share a GPU", "".join(line.text for line in crowded.logs()))
        with pytest.raises(oarlock.JobRefused, match=r"needs a GPU for each worker.* 2 to a card"):
            client.submit(job[0], workers=2, kvstore="nccl", **job[1])


def test_nccl_on_every_card_matches_the_cpu_and_outlives_a_dead_peer(job, on_cpu):
    workers = min(CARDS, 4)
    with cluster(workers) as client:
        crash = passing_through(lambda phase, call, data: call == 2 and len(data) == 1 and ctypes.string_at(0))
        with pytest.raises(oarlock.JobFailed, match=f"Worker {workers - 1} on .* died"):
            jobs.train(client, jobs.classifier(crash), workers=workers, batch_size=2 * workers - 1, kvstore="nccl")
        for kvstore, route in {"nccl": "NCCL", "device": "NCCL", "local": "shared memory"}.items():
            submitted = client.submit(job[0], workers=workers, kvstore=kvstore, **job[1])
            assert_same(submitted.wait(progress=False), on_cpu)
            (running,) = (event for event in submitted.events() if getattr(event, "state", "") == "running")
            assert workers == 1 or running.detail.endswith(f"exchanging through {route}")
