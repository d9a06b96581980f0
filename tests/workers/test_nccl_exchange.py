import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray

from oarlock_engine.ir.devices import HOST, cuda_device, gpu_count
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.support.errors import EngineError
from oarlock_workers.exchange.connecting import connect_exchange
from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor

pytestmark = pytest.mark.skipif(gpu_count() < 2, reason="it needs two GPUs")
LAYOUT = FlatLayout({"only": (3,)}, np.dtype("f"))


def sum_over(devices, deadline=60, **options):
    """Each worker's route and sum, or its error."""
    kvstore = KVStoreActor.remote(len(devices), 60)

    def work(rank):
        try:
            exchange = connect_exchange(kvstore, rank, devices[rank], LAYOUT, deadline, **options)
        except EngineError as error:
            return str(error)
        with contextlib.closing(exchange):
            devices[rank].copy(exchange.gradients, np.full(1, rank + 1.0))
            return exchange.route, devices[rank].to_host(exchange.pull()[0])[0]

    with ThreadPoolExecutor(len(devices)) as threads:
        return list(threads.map(work, range(len(devices))))


@pytest.fixture
def break_nccl(monkeypatch):
    """On the second worker alone. Gives an event that is set once that has tried to start it."""
    from cupy.cuda import nccl

    real, tried, released = nccl.NcclCommunicator, threading.Event(), threading.Event()

    def with_fault(fault):
        def communicator(ranks, unique_id, rank):
            if fault == "wrong sum":
                return Forgetful(real(ranks, unique_id, rank)) if rank else real(ranks, unique_id, rank)
            if rank:
                tried.set()
            if fault == "hang" or not rank:
                released.wait(60)
            raise RuntimeError("no route")

        monkeypatch.setattr(nccl, "NcclCommunicator", communicator)
        return tried

    class Forgetful:
        def __init__(self, communicator):
            self.check_async_error, self.abort = communicator.check_async_error, communicator.abort
            self._communicator = communicator

        def allReduce(self, source, target, count, *rest):
            import cupy

            self._zeros = cupy.zeros(count, "f")
            cupy.cuda.get_current_stream().synchronize()
            self._communicator.allReduce(self._zeros.data.ptr, target, count, *rest)

    yield with_fault
    released.set()


def test_gpus_of_their_own_take_nccl_unless_it_is_declined(two_nodes, caplog):
    devices = [cuda_device(0), cuda_device(1)]
    assert sum_over(devices) == [("NCCL", 3)] * 2
    assert sum_over(devices, declines_nccl=True) == [("shared memory", 3)] * 2
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("shared card", "workers 0 and 1 share a GPU"),
        ("cpu", "worker 1 has no GPU"),
        ("error", "on worker 1: no route"),
        ("hang", "it took over 0.5 s"),
        ("wrong sum", "its first sum was wrong"),
    ],
)
def test_gpus_fall_back_together_with_one_line_or_fail_if_they_insist(fault, reason, two_nodes, break_nccl, caplog):
    devices = [cuda_device(0), {"shared card": cuda_device(0), "cpu": HOST}.get(fault, cuda_device(1))]
    break_nccl(fault)
    deadline = 1 if fault == "hang" else 60
    assert sum_over(devices, deadline) == [("shared memory", 3)] * 2
    first, second = sum_over(devices, deadline, insists_on_nccl=True)
    assert first == second
    (line,) = caplog.messages
    assert reason in line
    assert reason in first


def test_an_abort_frees_gpus_that_wait_for_nccl_to_start(two_nodes, break_nccl):
    kvstore, tried = KVStoreActor.remote(2, 600), break_nccl("hang")
    with ThreadPoolExecutor(2) as threads:
        waiting = [threads.submit(connect_exchange, kvstore, rank, cuda_device(rank), LAYOUT, 600) for rank in (0, 1)]
        assert tried.wait(60)
        kvstore.abort.remote("Worker 1 died.")
        for each in waiting:
            with pytest.raises(ExchangeAbortedError, match="Worker 1 died"):
                each.result(30)


@pytest.mark.parametrize("fault", ["aborted", "killed"])
def test_a_gpu_that_waits_for_a_lost_peer_is_freed(fault, two_nodes):
    from oarlock_workers.exchange.nccl_exchange import NcclExchange

    kvstore = KVStoreActor.remote(2, 60)
    with ThreadPoolExecutor(2) as threads:
        waiting, lost = threads.map(lambda rank: NcclExchange(kvstore, rank, cuda_device(rank), LAYOUT, 60), range(2))
        pulling = threads.submit(waiting.pull)
        kvstore.abort.remote("Worker 1 died.") if fault == "aborted" else ray.kill(kvstore)
        with pytest.raises(ExchangeAbortedError, match=r"Worker 1 died|kvstore was lost"):
            pulling.result(30)
    cuda_device(0).synchronize()
    for exchange in (waiting, lost):
        exchange.close()
