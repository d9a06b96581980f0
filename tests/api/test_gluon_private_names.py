"""MXNet's private names, used as its toolkits use them."""

import hashlib
import io
import pickle
import random
import threading
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import _compiled, gluon, nd
from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import _flatten, _regroup
from oarlock_mx.gluon.data.dataloader import ForkingPickler, _as_in_context, _MultiWorkerIter
from oarlock_mx.gluon.model_zoo import model_store
from oarlock_mx.image.image import _get_interp_method


class Doubled(gluon.Parameter):
    """It takes another's place, and gives something computed from its values."""

    def __init__(self, other):
        super().__init__(other.name, shape=other._shape, allow_deferred_init=other._allow_deferred_init)
        for name in ("_deferred_init", "_var", "_data", "_grad", "_ctx_list", "_ctx_map", "_trainer"):
            setattr(self, name, getattr(other, name))

    def data(self, ctx=None):
        return self._check_and_get(self._data, ctx) * 2


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("in_units", [0, 1])
def test_a_parameter_that_takes_anothers_state_is_trained_and_saved(hybrid, in_units, tmp_path):
    contexts, layer = [mx.cpu(0), mx.cpu(1)], nn.Dense(1, use_bias=False, in_units=in_units)
    layer.initialize(mx.init.One(), contexts)
    layer.weight = Doubled(layer.weight)
    layer.hybridize(hybrid)
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 0.1})
    with mx.autograd.record():
        outputs = [layer(nd.full((1, 1), 1 + ctx.device_id, ctx)) for ctx in contexts]
    mx.autograd.backward(outputs)
    assert [output.asscalar() for output in outputs] == [2, 4]
    assert [grad.asscalar() for grad in layer.weight._grad] == [2, 4]
    trainer.step(1)
    layer.save_parameters(tmp_path / "file")
    assert nd.load(tmp_path / "file")["weight"].asscalar() == pytest.approx(0.4)


def test_load_init_fills_a_parameter_that_was_never_initialized():
    weight = gluon.Parameter("weight", shape=(0, 2))
    assert (weight._data, weight._grad, weight._ctx_list) == (None, None, None)
    with pytest.raises(ValueError, match="cast_dtype"):
        weight._load_init(nd.ones((3, 2), dtype="float64"), None)
    weight._load_init(nd.ones((3, 2), dtype="float64"), [mx.cpu(1)], cast_dtype=True)
    assert (weight.shape, weight._ctx_list, weight._data[0].dtype) == ((3, 2), [mx.cpu(1)], np.float32)


def test_clearing_the_cached_op_traces_again():
    factor = [2]
    block = nn.HybridLambda(lambda F, x: x * factor[0])
    block.hybridize()
    block(nd.ones(1))
    factor[0] = 3
    assert block(nd.ones(1)).asscalar() == 2
    block._clear_cached_op()
    assert block(nd.ones(1)).asscalar() == 3


def test_nested_arguments_have_mxnets_format():
    a, b, c = (nd.ones(size) for size in (1, 2, 3))
    flat, form = _flatten([a, [b, None], (c,)], "input")
    assert (list(map(id, flat)), form) == (list(map(id, [a, b, None, c])), [0, [0, -1], [0]])
    assert _regroup([1, 2, None, 3, 4], [0, [0, -1], 2]) == [1, [2, None], [3, 4]]
    with pytest.raises(ValueError, match="input must be arrays"):
        _flatten([a, 1], "input")


def test_a_toolkits_loader_can_send_and_move_a_batch():
    ForkingPickler(sent := io.BytesIO()).dump((nd.ones(2), [nd.zeros(1), "name"]))
    first, (second, name) = _as_in_context(pickle.loads(sent.getvalue()), mx.cpu(1))
    assert (first.context, second.context, first.sum().asscalar(), name) == (mx.cpu(1), mx.cpu(1), 2, "name")


def test_a_pass_over_a_toolkits_pool_keeps_its_order_and_has_a_deadline():
    release = threading.Event()

    def read(indices, batchify, dataset):
        if not indices:
            release.wait(30)
        return pickle.dumps(batchify(indices))

    with ThreadPool(2) as pool:
        assert list(_MultiWorkerIter(pool, sum, [[1, 2], [4], [5]], worker_fn=read, prefetch=2)) == [3, 4, 5]
        with pytest.raises(TimeoutError, match="batch 0"):
            next(_MultiWorkerIter(pool, sum, [[]], worker_fn=read, timeout=0.01))
        release.set()


def test_refreshed_workers_see_the_dataset_as_it_is_now():
    rows = [1.0]
    loader = gluon.data.DataLoader(gluon.data.SimpleDataset(rows), 1, num_workers=1)
    rows[0] = 2.0
    assert [batch.asscalar() for batch in loader] == [1]
    loader.refresh()
    assert [batch.asscalar() for batch in loader] == [2]


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("kind", ["cpu_shared", "cpu_pinned"])
def test_weights_on_the_cpu_serve_a_batch_in_shared_or_pinned_memory(kind, hybrid):
    layer = nn.Dense(1)
    layer.initialize(mx.init.One())
    layer.hybridize(hybrid)
    with mx.autograd.record():
        output = layer(nd.full((1, 2), 3, mx.Context(kind)))
    output.backward()
    assert (output.asscalar(), layer.weight.grad().sum().asscalar()) == (6, 6)


def test_a_toolkits_weights_are_found_but_its_model_is_not_the_zoos(monkeypatch, tmp_path):
    digest = hashlib.sha1(b"weights").hexdigest()
    monkeypatch.setitem(model_store._model_sha1, "bert", digest)
    (path := tmp_path / f"bert-{digest[:8]}.params").write_bytes(b"weights")
    assert model_store.get_model_file("bert", tmp_path) == str(path)
    with pytest.raises(ValueError, match="no model 'bert'"):
        gluon.model_zoo.vision.get_model("bert")


def test_a_summary_has_shapes_and_counts_shared_weights(capsys):
    net = nn.HybridSequential()
    net.add(
        first := nn.Dense(4, flatten=False),
        nn.Dense(4, flatten=False, params=first.params),
        nn.BatchNorm(axis=2),
        gluon.rnn.GRU(2),
    )
    net.initialize()
    net.summary(nd.ones((5, 3, 4)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Input (5, 3, 4) 0", "Dense-2 (5, 3, 4) 20", "GRU-4 (5, 3, 2) 48"} < set(lines)
    assert {"Total params: 104", "Non-trainable params: 8", "Shared params: 20"} < set(lines)
    assert not first._forward_hooks
    net.hybridize()
    with pytest.raises(ValueError, match="hybridized"):
        net.summary(nd.ones((5, 3, 4)))


def test_layers_are_also_in_mxnets_modules_and_keep_their_own():
    assert (nn.basic_layers.Dense, nn.conv_layers.Conv2D, nn.activations.ELU) == (nn.Dense, nn.Conv2D, nn.ELU)
    assert {kind.__module__ for kind in (nn.Dense, nn.Conv2D, nn.ELU)} == {"oarlock_mx.gluon.nn"}


def test_a_computed_weight_does_not_take_a_new_executor_at_each_call(monkeypatch):
    executors, make = [], _compiled.GraphExecutor
    monkeypatch.setattr(_compiled, "GraphExecutor", lambda *args, **kw: executors.append(1) or make(*args, **kw))
    net = nn.Dense(1, in_units=2)
    net.initialize(mx.init.One())
    net.weight = net._params._params[net.weight.name] = Doubled(net.weight)
    net.hybridize()
    for value in 1, 2, 3:
        net.weight.set_data(nd.full((1, 2), value))
        assert net(nd.ones((1, 2))).asscalar() == 4 * value
    assert len(executors) == 1


def test_an_imported_block_takes_back_the_nesting_of_its_outputs(tmp_path):
    net = nn.HybridLambda(lambda F, x, pair: [x + pair[0], [x * pair[1], x - 1]])
    net.hybridize()
    assert net._in_format is net._out_format is None
    arguments = [nd.ones(1), [nd.ones(1), nd.ones(1) * 3]]
    outputs = net(*arguments)
    assert (net._in_format, net._out_format) == (_flatten(arguments, "input")[1], _flatten(outputs, "output")[1])
    net.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1", "data2"])
    imported._in_format, imported._out_format = net._in_format, net._out_format
    first, (second, third) = imported(*arguments)
    assert [each.asscalar() for each in (first, second, third)] == [2, 3, 0]


def test_an_initializer_given_as_an_attribute_leaves_the_choice_to_initialize():
    data = mx.sym.var("data")
    block = gluon.SymbolBlock(mx.sym.FullyConnected(data, num_hidden=1, attr={"__init__": mx.init.Zero()}), data)
    block.initialize(mx.init.One())
    assert block(nd.ones((1, 3))).asscalar() == 4


def test_states_go_through_a_trainers_updaters():
    weight = gluon.Parameter("weight", shape=(1,))
    weight.initialize(mx.init.One(), [mx.cpu(0), mx.cpu(1)])
    options = {"optimizer_params": {"learning_rate": 1, "momentum": 0.5}, "update_on_kvstore": False}
    trainer, later = gluon.Trainer([weight], "sgd", **options), gluon.Trainer([weight], "sgd", **options)

    def step(by):
        with mx.autograd.record():
            mx.autograd.backward([copy * 1 for copy in weight.list_data()])
        by.step(2)

    step(trainer)
    assert trainer._kv_initialized and not trainer._params_to_init and not trainer._update_on_kvstore
    for updater in later._updaters:
        updater.set_states(trainer._updaters[0].get_states())
    step(later)
    assert [copy.asscalar() for copy in weight.list_data()] == [-1.5, -1.5]


def test_an_optimizer_counts_and_looks_up_lists():
    optimizer = mx.optimizer.SGD(learning_rate=2, wd=0.5)
    optimizer.set_lr_mult({1: 3})
    optimizer.set_wd_mult({0: 0})
    optimizer._update_count([0, 1])
    optimizer._update_count(1)
    assert (optimizer._index_update_count, optimizer.num_update) == ({0: 1, 1: 2}, 2)
    assert (optimizer._get_lrs([0, 1]), optimizer._get_wds([0, 1])) == ([2, 6], [0, 0.5])


def test_a_mirror_gives_the_repositorys_addresses(monkeypatch):
    for mirror in "file:///mirror", "file:///mirror/":
        monkeypatch.setenv("MXNET_GLUON_REPO", mirror)
        assert gluon.utils._get_repo_file_url("gluon/models", "a.zip") == "file:///mirror/gluon/models/a.zip"


def test_an_interpolation_is_chosen_by_the_sizes_or_at_random():
    sizes = [(), (2, 2, 3, 3), (3, 3, 2, 2), (2, 3, 3, 2), (2, 2, 2, 3)]
    assert [_get_interp_method(9, each) for each in sizes] == [2, 2, 3, 1, 1]
    random.seed(0)
    assert {_get_interp_method(10) for _ in range(50)} == {0, 1, 2, 3, 4} and _get_interp_method(4) == 4
    with pytest.raises(ValueError, match="no interpolation 7"):
        _get_interp_method(7)


def test_arrays_take_what_toolkits_pass():
    like = nd.ones((2, 3), dtype="int32")
    assert nd.ones(3).astype(like).dtype == np.int32 and nd.ones(3).broadcast_like(like).shape == (2, 3)
    assert nd.ones((1, 4)).broadcast_like(like, lhs_axes=(0,), rhs_axes=(1,)).shape == (3, 4)
    with pytest.warns(UserWarning, match="dtype=float32 is ignored"):
        assert nd.zeros_like(like, dtype="float32").dtype == np.int32


def test_moving_a_parameter_that_is_not_initialized_is_a_value_error():
    with pytest.raises(ValueError, match="'weight' is not initialized"):
        gluon.Parameter("weight", shape=(1,)).reset_ctx(mx.cpu(1))


def test_a_loss_scaler_sums_and_then_updates_by_an_array_that_may_be_nan():
    class Skipping(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            if nd.contrib.isfinite(self.rescale_grad).asscalar():
                weight -= grad * self.rescale_grad

    weight = gluon.Parameter("weight", shape=(1,))
    weight.initialize(mx.init.One(), [mx.cpu(0), mx.cpu(1)])
    trainer = gluon.Trainer([weight], Skipping(), update_on_kvstore=False)
    assert trainer._kvstore_params["update_on_kvstore"] is False
    for size in (np.nan, 4):
        with mx.autograd.record():
            mx.autograd.backward([copy * 1 for copy in weight.list_data()])
        trainer.allreduce_grads()
        trainer.update(nd.array([size]))
    assert [copy.asscalar() for copy in weight.list_data()] == [0.5, 0.5]


def test_functions_are_found_in_the_modules_where_mxnet_defines_them():
    from oarlock_mx.ndarray.ndarray import zeros

    assert (zeros, nd.ndarray.maximum, mx.sym.symbol.hypot) == (nd.zeros, nd.maximum, mx.sym.hypot)
    assert not hasattr(nd.ndarray, "__path__") and not hasattr(nd.ndarray, "nothing")
