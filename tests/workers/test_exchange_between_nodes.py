"""Workers on two nodes, each of which has its part of the kvstore."""

import numpy as np
import pytest
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor
from tests.recovery.service import actors, is_alive
from tests.support.ray_cluster import eventually


def on(node):
    nodes = sorted(each["NodeID"] for each in ray.nodes())
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(nodes[node], False)}


@pytest.fixture(scope="module")
def workers(two_nodes):
    """Ranks 0 and 1 on the first node, and 2 and 3 on the second."""

    class Worker:
        def connect(self, kvstore, rank, deadline):
            from oarlock_engine.ir.devices import HOST
            from oarlock_engine.optim.flat import BUCKET_BYTES, FlatLayout
            from oarlock_workers.exchange.connecting import connect_exchange

            layout = FlatLayout({"first": (5, 3), "second": (BUCKET_BYTES // 4,)}, np.dtype("float32"))
            self.exchange = connect_exchange(kvstore, rank, HOST, layout, deadline)
            return self.exchange.route

        def step(self, seed):
            exchange = self.exchange
            exchange.gradients[:] = np.random.default_rng(seed).random(len(exchange.gradients), "f")
            if seed % 3:
                exchange.push(0)
            total, notes = exchange.pull(seed)
            return exchange.gradients[::997].copy(), total[::997].copy(), notes

        def leave(self):
            self.exchange = None

    made = [ray.remote(num_cpus=0)(Worker).options(**on(rank // 2)).remote() for rank in range(4)]
    yield made
    for worker in made:
        ray.kill(worker)


def connected(workers, deadline=60):
    """The kvstore, and the process of its part on the second node."""
    before = actors("KVStoreHost")
    kvstore = KVStoreActor.options(**on(0)).remote(len(workers), deadline)
    routes = ray.get([worker.connect.remote(kvstore, rank, deadline) for rank, worker in enumerate(workers)])
    assert set(routes) == {"shared memory, and TCP between 2 hosts"}
    (process,) = set(actors("KVStoreHost")) - set(before)
    return kvstore, process


def failures(calls):
    found = set()
    for call in calls:
        with pytest.raises(ray.exceptions.RayTaskError) as caught:
            ray.get(call, timeout=60)
        assert isinstance(caught.value.cause, ExchangeAbortedError)
        found.add(caught.value.cause.message)
    (message,) = found
    return message


@pytest.mark.parametrize("chosen", [(0, 1, 2, 3), (0, 1, 2)])
def test_all_get_the_same_sum_and_the_actors_end_with_the_last_handle(chosen, workers):
    workers = [workers[at] for at in chosen]
    kvstore, process = connected(workers)
    for step in range(3):
        own, totals, notes = zip(*ray.get([worker.step.remote(10 * step + at) for at, worker in enumerate(workers)]))
        np.testing.assert_array_equal(totals, [(own[0] + own[1]) + sum(own[2:])] * len(workers))
        assert notes[0] == [10 * step + at for at in chosen]
    ray.get([worker.leave.remote() for worker in workers])
    del kvstore
    eventually(lambda: not is_alive(process))


def test_a_killed_part_is_named_long_before_the_deadline(workers):
    _, process = connected(workers, 600)
    process.kill()
    message = failures([worker.step.remote(0) for worker in workers])
    assert message.startswith("The kvstore was lost on ")
    assert "(workers 2, 3)" in message.partition("as seen from")[0]


def test_an_abort_frees_the_workers_of_a_frozen_part_which_ends_with_the_kvstore(workers):
    kvstore, process = connected(workers, 600)
    process.suspend()
    calls = [worker.step.remote(0) for worker in workers]
    assert not ray.wait(calls, timeout=1)[0]
    kvstore.abort.remote("Called off.")
    assert failures(calls) == "Called off."
    ray.kill(kvstore)
    eventually(lambda: not is_alive(process))


def test_a_frozen_part_is_named_at_the_deadline(workers):
    _, process = connected(workers, 5)
    process.suspend()
    message = failures([worker.step.remote(0) for worker in workers])
    process.resume()
    assert message.endswith("(workers 2, 3) does not answer, and kept the others waiting past the deadline of 5 s.")
    assert "0, 1" not in message
