"""The contract of `Exchange`, for each path that gradients can take."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_engine.ir.devices import HOST, cuda_device, gpu_count
from oarlock_engine.optim.flat import BUCKET_BYTES, FlatLayout
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_workers.exchange.connecting import connect_exchange
from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor
from oarlock_workers.exchange.kvstore_exchange import kvstore_exchange
from oarlock_workers.exchange.shared_memory import SharedRows

FLOAT32 = np.dtype("float32")
LAYOUT = FlatLayout({"first": (5, 3), "second": (BUCKET_BYTES // 4,)}, FLOAT32)
SMALL = FlatLayout({"only": (3,)}, FLOAT32)


def kvstore_on(same_node, workers, deadline=60):
    own = ray.get_runtime_context().get_node_id()
    node = next(node["NodeID"] for node in ray.nodes() if (node["NodeID"] == own) == same_node)
    return KVStoreActor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
        workers, deadline
    )


def on_each(items, act):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(act, items))


@pytest.fixture(params=["solo", "shared memory", "socket", "another node's kvstore", "NCCL"])
def exchanges(request, two_nodes, ctx, monkeypatch):
    """Each worker's exchange, and then each one's device."""
    route, devices = request.param, [ctx._device] * 3
    if route == "solo":
        return [SoloExchange(ctx._device, LAYOUT)], devices
    if route == "NCCL":
        if ctx.device_type != "gpu" or gpu_count() < 2:
            pytest.skip("NCCL needs two GPUs")
        # With more than two, NCCL chooses the order of the sum.
        kvstore, devices = kvstore_on(True, 2), [cuda_device(0), cuda_device(1)]
        made = on_each(range(2), lambda rank: connect_exchange(kvstore, rank, devices[rank], LAYOUT, 60))
    else:
        kvstore = kvstore_on(route != "another node's kvstore", 3)
        if route == "socket":
            # As in another container than the kvstore's.
            monkeypatch.setattr(SharedRows, "open", lambda self: None)
        else:
            route = "shared memory"
        made = [kvstore_exchange(kvstore, rank, ctx._device, LAYOUT, 60) for rank in range(3)]
    for exchange in made:
        request.addfinalizer(exchange.close)
    assert all(route in exchange.route for exchange in made)
    return made, devices


def test_every_step_gives_every_worker_the_sum_in_order_of_rank(exchanges):
    exchanges, devices = exchanges

    def gradient(step, rank):
        return np.random.default_rng([step, rank]).standard_normal(LAYOUT.size, FLOAT32) * 10.0**rank

    def work(exchange):
        device = devices[exchange.rank]
        for step in range(3):
            device.copy(exchange.gradients, gradient(step, exchange.rank))
            # Buckets may go early, twice, or not until the pull.
            for bucket in [[], [0, 0], [1, 0]][(step + exchange.rank) % 3]:
                exchange.push(bucket)
            total, notes = exchange.pull(note=(step, exchange.rank))
            np.testing.assert_array_equal(device.to_host(total), sum(gradient(step, r) for r in range(len(exchanges))))
            assert notes == ([] if exchange.rank else [(step, rank) for rank in range(len(exchanges))])
            assert exchange.gather(exchange.rank) == list(range(len(exchanges)))
        return exchange.gather("last", to_all=False)

    assert len(LAYOUT.buckets()) == 2
    assert on_each(exchanges, work) == [["last"] * len(exchanges)] + [[]] * (len(exchanges) - 1)


def test_workers_that_disagree_on_the_parameters_are_told_so(two_nodes):
    kvstore = kvstore_on(True, 2)
    first = kvstore_exchange(kvstore, 0, HOST, SMALL, 60)
    for fails in (lambda: kvstore_exchange(kvstore, 1, HOST, LAYOUT, 60), first.pull):
        with pytest.raises(ExchangeAbortedError, match="do not agree on the model's parameters"):
            fails()


def test_workers_with_no_gradients_still_meet(two_nodes):
    kvstore, empty = kvstore_on(True, 2), FlatLayout({}, FLOAT32)
    notes = on_each(range(2), lambda rank: connect_exchange(kvstore, rank, HOST, empty, 60).pull(rank)[1])
    assert notes == [[0, 1], []]


def test_a_late_worker_is_named_when_the_deadline_passes(two_nodes):
    kvstore = kvstore_on(True, 3, deadline=0.5)
    first, late, third = (kvstore_exchange(kvstore, rank, HOST, SMALL, 0.5) for rank in range(3))

    def fails(exchange):
        with pytest.raises(ExchangeAbortedError, match=r"Worker 1 kept the others waiting past .* 0\.5 s") as caught:
            exchange.pull()
        return caught.value.worker

    assert on_each([first, third], fails) + [fails(late)] == [1, 1, 1]


def test_a_lost_kvstore_fails_its_workers_at_once(two_nodes):
    kvstore = kvstore_on(True, 2)
    exchange = kvstore_exchange(kvstore, 0, HOST, SMALL, 600)
    ray.kill(kvstore)
    with pytest.raises(ExchangeAbortedError, match="The kvstore was lost"):
        exchange.pull()
