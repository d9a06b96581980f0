"""NCCL over as many cards as there are, with a thread for each."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock_engine.ir.devices import cuda_device, gpu_count
from oarlock_engine.support.errors import EngineError


@pytest.fixture
def all_reduce(gpu):
    from oarlock_engine.parallel.nccl import AllReduce

    return AllReduce


def test_every_card_gets_the_sum(all_reduce):
    ranks, unique_id = gpu_count(), all_reduce.new_id()

    def work(rank):
        device = cuda_device(rank)
        collective = all_reduce(device, ranks, unique_id, rank)
        assert collective.is_ready(60)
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


def test_a_peer_that_joins_after_an_abort_leaves_no_communicator(all_reduce, gpu, simulation):
    unique_id = all_reduce.new_id()
    early = all_reduce(gpu, 2, unique_id, 0)
    assert not early.is_ready(0.1)
    early.abort()
    late = all_reduce(cuda_device(1), 2, unique_id, 1)
    with pytest.raises(EngineError, match="aborted"):
        early.is_ready(60)
    late.abort()
