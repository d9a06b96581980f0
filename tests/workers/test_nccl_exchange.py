from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray

from oarlock_engine.ir.devices import cuda_device, gpu_count
from oarlock_engine.optim.flat import FlatLayout
from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor


@pytest.mark.skipif(gpu_count() < 2, reason="it needs two GPUs")
@pytest.mark.parametrize("fault", ["aborted", "killed"])
def test_a_gpu_that_waits_for_a_lost_peer_is_freed(fault, two_nodes):
    from oarlock_workers.exchange.nccl_exchange import NcclExchange

    kvstore, layout = KVStoreActor.remote(2, 60), FlatLayout({"only": (3,)}, np.dtype("f"))
    with ThreadPoolExecutor(2) as threads:
        waiting, lost = threads.map(lambda rank: NcclExchange(kvstore, rank, cuda_device(rank), layout, 60), range(2))
        pulling = threads.submit(waiting.pull)
        kvstore.abort.remote("Worker 1 died.") if fault == "aborted" else ray.kill(kvstore)
        with pytest.raises(ExchangeAbortedError, match=r"Worker 1 died|kvstore was lost"):
            pulling.result(30)
    cuda_device(0).synchronize()
    for exchange in (waiting, lost):
        exchange.close()
