import concurrent.futures
import threading

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_mx import _launch


class ThreadPeers:
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier
        self.exchanges = 0

    def gather(self, value):
        self._slots[self.rank] = value
        self._barrier.wait()
        gathered = list(self._slots)
        self._barrier.wait()
        return gathered

    def exchange(self, device, layout):
        self.exchanges += 1
        return ThreadExchange(self, device, layout)


class ThreadExchange(SoloExchange):
    def __init__(self, peers, device, layout):
        super().__init__(device, layout)
        self._peers = peers

    def pull(self, note=None):
        self.gradients[:] = sum(self._peers.gather(self.gradients.copy()))
        return self.gradients, [note]


@pytest.fixture
def on_copies(monkeypatch):
    """Runs `script(store)` on three threads that share a dist_sync store."""
    slots, barrier, stores = [None] * 3, threading.Barrier(3, timeout=20), []
    for rank in range(3):
        monkeypatch.setattr(_launch, "_current", _launch.Launch(peers=ThreadPeers(rank, slots, barrier)))
        stores.append(mx.kv.create("dist_sync"))

    def run(script):
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            return list(pool.map(script, stores))

    return run


def pulled(store, key):
    out = mx.nd.zeros(2)
    store.pull(key, out)
    return out.asnumpy().tolist()


def test_copies_start_from_rank_zero_and_apply_the_same_update(on_copies):
    def script(store):
        store.init(["a", "b"], [mx.nd.full(2, store.rank + 1), mx.nd.zeros(2)])
        start = pulled(store, "a")
        store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
        store.push(["a", "b"], [[mx.nd.ones(2), mx.nd.full(2, store.rank)], mx.nd.ones(2)])
        store._barrier()
        return store.rank, store.num_workers, start, pulled(store, "a"), pulled(store, "b")

    assert on_copies(script) == [(rank, 3, [1, 1], [-2, -2], [-1.5, -1.5]) for rank in range(3)]


def test_copies_are_summed_in_order_of_rank(on_copies):
    def script(store):
        store.init(0, mx.nd.zeros(2))
        store.push(0, mx.nd.full(2, [1e8, -1e8, 1][store.rank]))
        return pulled(store, 0)

    assert on_copies(script) == [[1, 1]] * 3


def test_large_pushes_share_an_exchange_and_small_or_whole_numbers_need_none(on_copies):
    values = [np.arange(90_000, dtype="float32"), np.ones((3, 5), "float32"), np.arange(70_000, dtype="int32")]

    def script(store):
        own = [mx.nd.array(value * (store.rank + 1), dtype=value.dtype) for value in values]
        store.init([0, 1, 2], own)
        store.push([1, 2], own[1:])
        assert store._peers.exchanges == 0
        store.push([0, 1, 2], own)
        store.push(0, own[0])
        store.pull([0, 1, 2], own)
        for array, value in zip(own, values):
            np.testing.assert_array_equal(array.asnumpy(), 6 * value)
        return store._peers.exchanges

    assert on_copies(script) == [1] * 3


def test_a_trainer_sums_all_its_gradients_through_one_exchange(on_copies):
    def script(store):
        weights = [mx.gluon.Parameter(name, shape=(40_000,)) for name in "ab"]
        for weight in weights:
            weight.initialize(mx.init.Constant(store.rank))
        trainer = mx.gluon.Trainer(weights, "sgd", {"learning_rate": 1}, store)
        for _ in range(2):
            with mx.autograd.record():
                loss = sum(weight.data().sum() for weight in weights[: 1 + bool(store.rank)])
            loss.backward()
            trainer.step(1, ignore_stale_grad=True)
        return store._peers.exchanges, [set(weight.data().asnumpy()) for weight in weights]

    assert on_copies(script) == [(1, [{-6}, {-4}])] * 3


def test_copies_that_are_out_of_step_all_say_so(on_copies):
    def script(store):
        store.init([0, 1], [mx.nd.zeros(2)] * 2)
        with pytest.raises(mx.MXNetError) as caught:
            store.push(int(store.rank == 2), mx.nd.ones(2))
        return str(caught.value)

    assert all("rank 2 push(1 of shape (2,))" in message for message in on_copies(script))


def test_only_a_dist_store_has_peers(on_copies):
    assert mx.kv.create("nccl")._peers is None
    assert mx.kv.create("dist_device_sync").num_workers == 3


def test_a_dist_store_alone_has_one_worker():
    store = mx.kv.create("dist_sync")
    assert (store.type, store.rank, store.num_workers) == ("dist_sync", 0, 1)


def test_half_precision_is_summed_in_float32_and_inputs_are_left_alone(ctx):
    store = mx.kv.create("device")
    store.init(0, mx.nd.zeros(2, mx.cpu(), "float16"))
    parts = [mx.nd.full(2, value, dtype="float16") for value in (2048, 1, 1)]
    store.push(0, parts)
    assert pulled(store, 0) == [2050, 2050]
    assert parts[0].asnumpy().tolist() == [2048, 2048]


def test_states_are_saved_and_loaded(tmp_path):
    stores = [mx.kv.create(), mx.kv.create()]
    for store in stores:
        store.init(0, mx.nd.zeros(2))
        store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    stores[0].push(0, mx.nd.ones(2))
    stores[0].save_optimizer_states(tmp_path / "a.states")
    stores[1].load_optimizer_states(tmp_path / "a.states")
    stores[1].push(0, mx.nd.zeros(2))
    assert pulled(stores[1], 0) == [-0.5, -0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: mx.kv.create("dist_async"), "'dist_async' is not supported"),
        (lambda store: mx.kv.create("locale"), "no kvstore 'locale'"),
        (lambda store: store.row_sparse_pull(0), "row_sparse_pull"),
        (lambda store: store.set_gradient_compression({"type": "2bit"}), "does not compress"),
        (lambda store: mx.kv.create("device").set_gradient_compression({"type": "1bit"}), "'1bit' is not supported"),
        (lambda store: store.init(0, mx.nd.ones(2)), "initialized twice"),
        (lambda store: store.push(1, mx.nd.ones(2)), "Key 1 is not in"),
        (lambda store: store.push(0, mx.nd.ones(1)), r"has shape \(2,\), but"),
        (lambda store: store.push([0, 0], [mx.nd.ones(2)]), "2 keys need"),
        (lambda store: store.push(0, np.ones(2)), "needs an NDArray"),
        (lambda store: store.push(0.0, mx.nd.ones(2)), "int or a string"),
        (lambda store: store.load_optimizer_states("unread"), "set_optimizer first"),
    ],
)
def test_refusals(call, message):
    store = mx.kv.create()
    store.set_gradient_compression({"type": "none"})
    store.init(0, mx.nd.ones(2))
    with pytest.raises((mx.MXNetError, TypeError), match=message):
        call(store)
