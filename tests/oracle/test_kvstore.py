import numpy as np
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


def compressed(mx):
    store, rng, pulled = mx.kv.create("device"), np.random.RandomState(0), []
    store.set_gradient_compression({"type": "2bit", "threshold": 0.75})
    store.init(0, mx.nd.zeros(5))
    for count in (2, 2, 2, 1):
        store.push(0, [mx.nd.array(rng.randn(5), mx.cpu(number)) for number in range(count)])
        store.pull(0, out := mx.nd.zeros(5))
        pulled.append(out.asnumpy())
    return pulled


def test_two_bit_compression(agree):
    agree(compressed)


def fitted(mx, option):
    with mx.AttrScope(ctx_group="first"):
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="first")
    with mx.AttrScope(ctx_group="second"):
        net = mx.sym.FullyConnected(mx.sym.BatchNorm(net, name="norm").tanh(), num_hidden=3, name="second")
        net = mx.sym.SoftmaxOutput(net, name="softmax")
    value = {
        "group2ctxs": {"first": mx.cpu(2), "second": [mx.cpu(3), mx.cpu(4)]},
        "work_load_list": [1, 2],
        "compression_params": {"type": "2bit", "threshold": 0.3},
    }[option]
    module, rng = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)], **{option: value}), np.random.RandomState(0)
    start = {
        name: mx.nd.array(rng.randn(*shape)) for name, shape in [("first_weight", (4, 5)), ("second_weight", (3, 4))]
    }
    module.fit(
        mx.io.NDArrayIter(rng.randn(24, 5), rng.randint(0, 3, 24), 12),
        num_epoch=2,
        kvstore="device",
        arg_params=start,
        allow_missing=True,
        optimizer_params={"learning_rate": 0.3, "momentum": 0.9},
    )
    return {name: array.asnumpy() for role in module.get_params() for name, array in sorted(role.items())}


@pytest.mark.parametrize("option", ["group2ctxs", "work_load_list", "compression_params"])
def test_a_module_whose_contexts_are_not_alike(agree, option):
    agree(fitted, option)
