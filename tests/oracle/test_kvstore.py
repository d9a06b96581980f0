import pytest


def exchange(mx, kind, keys, updates):
    store = mx.kv.create(kind)
    first = [mx.nd.zeros(3), mx.nd.zeros(3)]
    store.broadcast(keys, [mx.nd.arange(3), mx.nd.ones(3)], first)
    if updates == "optimizer":
        store.set_optimizer(mx.optimizer.create("adam", learning_rate=0.1, wd=0.1))
    elif updates == "function":
        store._set_updater(lambda key, pushed, stored: stored.__iadd__(pushed * (2 if key == 5 else 3)))
    parts = [mx.nd.full(3, number + 1, mx.cpu(number)) for number in range(3)]
    store.push(keys, [parts, parts[0]])
    store.push([keys[0], keys[0]], parts[1:])
    outs = [mx.nd.zeros(3, mx.cpu(number)) for number in range(2)]
    store.pull(keys[0], outs)
    store.pushpull(keys[1], parts)
    return store.type, store.rank, store.num_workers, [array.asnumpy() for array in first + outs + parts]


@pytest.mark.parametrize("updates", [None, "optimizer", "function"])
@pytest.mark.parametrize(("kind", "keys"), [("local", [3, 5]), ("Device", ["b", "a"])])
def test_push_and_pull(agree, kind, keys, updates):
    agree(exchange, kind, keys, updates)
