"""NCCL over as many cards as there are, with a thread for each."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.devices import cuda_device, gpu_count


@pytest.fixture
def all_reduce(gpu):
    from oarlock_engine.parallel.nccl import AllReduce

    return AllReduce


def test_every_card_gets_the_sum(all_reduce):
    ranks, unique_id = gpu_count(), all_reduce.new_id()

    def work(rank):
        device = cuda_device(rank)
        collective = all_reduce(device, ranks, unique_id, rank, deadline=60)
        values = device.array(np.arange(100_000, dtype="f") * (rank + 1))
        for part in (values[50_000:], values[:50_000]):
            collective.start(part)
        collective.join()
        return device.to_host(values), collective

    with ThreadPoolExecutor(ranks) as threads:
        results, collectives = zip(*threads.map(work, range(ranks)))
        list(threads.map(all_reduce.abort, collectives))
    for result in results:
        np.testing.assert_array_equal(result, np.arange(100_000) * ranks * (ranks + 1) // 2)


def test_a_peer_that_never_joins_meets_the_deadline(all_reduce, gpu, simulation):
    with pytest.raises(mx.MXNetError, match=r"NCCL did not start: it took over 0\.5 s"):
        all_reduce(gpu, 2, all_reduce.new_id(), 0, deadline=0.5)
