import copy

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd
from oarlock_mx.gluon import nn
from tests.api.test_kvstore import on_copies  # noqa: F401
from tests.support.compare import assert_close


def network(hybrid=False):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4, "tanh"), nn.Dense(3))
    mx.random.seed(0)
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybrid)
    return net


def values(net, of=gluon.Parameter.data):
    return [of(parameter).asnumpy() for parameter in net.collect_params().values()]


def take_step(net, trainer):
    with autograd.record():
        loss = net(nd.ones((2, 3))).square()
    loss.backward()
    trainer.step(2)


def test_a_hybridized_block_can_be_called_many_times_and_updated_before_one_backward(ctx):
    results = []
    for hybrid in (False, True):
        net, x = network(hybrid), nd.arange(6).reshape(2, 3) / 6
        x.attach_grad()
        for _ in range(2):
            with autograd.record():
                y = net(net(x)) * net(x[:1])
            net(x * 5)
            net[1].weight.set_data(net[1].weight.data() * 2)
            y.backward(retain_graph=True)
            y.backward()
        results.append([x.grad.asnumpy(), values(net, gluon.Parameter.grad)])
    assert_close(*results)


def test_training_reuses_a_hybridized_blocks_memory():
    net = network(hybrid=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for _ in range(4):
        take_step(net, trainer)
    (trace,) = net._traces.values()
    assert [len(runner._idle) for runner in trace.compiled._runners.values()] == [1]


@pytest.mark.parametrize("hybrid", [False, True])
def test_batch_norm_moves_its_statistics_only_in_training(ctx, hybrid):
    layer, x = nn.BatchNorm(momentum=0.5), nd.array([[1.0], [3.0]])
    layer.initialize()
    layer.hybridize(hybrid)
    layer(x)
    with autograd.record():
        layer(x)
    assert layer.running_mean.data().asscalar() == 1


@mx.operator.register("tripled_gradient")
class TripledGradient(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def create_operator(self, ctx, shapes, dtypes):
        class Operator(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                assert is_train and not autograd.is_recording()
                self.remembered = in_data[0] * 3
                self.assign(out_data[0], req[0], in_data[0])

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], self.remembered)

        return Operator()


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_custom_loss_keeps_its_own_state_for_each_call(hybrid):
    block = nn.HybridLambda(lambda F, x: F.Custom(x, op_type="tripled_gradient"))
    block.hybridize(hybrid)
    x = nd.array([1, 2])
    x.attach_grad()
    for _ in range(2):
        with autograd.record():
            (block(x) + block(x * 10)).backward()
        assert x.grad.asnumpy().tolist() == [303, 606]


def test_nested_inputs_and_outputs_keep_their_structure():
    block = nn.HybridLambda(lambda F, x, pair, absent: (x + pair[0], [pair[1] * 2, x]))
    block.hybridize()
    total, (doubled, same) = block(nd.ones(1), [nd.ones(1), nd.full(1, 4)], None)
    assert [total.asscalar(), doubled.asscalar(), same.asscalar()] == [2, 8, 1]


def test_training_resumes_from_saved_parameters_and_states(tmp_path):
    nets = [network(hybrid=True), network()]
    trainers = [gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}) for net in nets]
    take_step(nets[0], trainers[0])
    nets[0].save_parameters(tmp_path / "weights")
    trainers[0].save_states(tmp_path / "states")
    nets[1].load_parameters(tmp_path / "weights")
    trainers[1].load_states(tmp_path / "states")
    for net, trainer in zip(nets, trainers):
        take_step(net, trainer)
    assert_close(*map(values, nets))


def test_a_copy_of_a_block_trains_by_itself():
    net = network(hybrid=True)
    net(nd.ones((2, 3)))
    before, twin = values(net), copy.deepcopy(net)
    take_step(twin, gluon.Trainer(twin.collect_params(), "sgd"))
    assert_close(values(net), before)
    assert not np.allclose(values(twin)[-1], before[-1])


def test_a_cast_block_computes_in_its_new_dtype():
    net = network(hybrid=True)
    net.add(nn.BatchNorm())
    net[2].initialize()
    expected = net(nd.ones((2, 3))).asnumpy()
    net.cast("float16")
    assert_close(net(nd.ones((2, 3), dtype="float16")).asnumpy(), expected.astype("float16"), 1e-2)


def test_hooks_run_until_they_are_detached():
    net, seen = network(), []
    with net[0].register_forward_hook(lambda block, inputs, output: seen.append(output.shape)):
        net(nd.ones((2, 3)))
    net(nd.ones((5, 3)))
    assert seen == [(2, 4)]


def test_layers_in_a_plain_list_are_pointed_out():
    net = network()
    net.extras = [nn.Dense(1)]
    with pytest.warns(UserWarning, match=r"HybridSequential\.extras"):
        net.collect_params()


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    net = network()
    net(nd.ones((2, 3)))
    before = values(net)
    nd.save(tmp_path / "file", {"0.bias": nd.ones(4), "1.bias": nd.ones(7), "2.bias": nd.ones(1)})
    with pytest.raises(ValueError, match=r"Missing: 0.weight, 1.weight(.|\n)*Not in the model: 2.bias"):
        net.load_parameters(tmp_path / "file")
    with pytest.raises(ValueError, match=r"'net_dense1_bias' has shape \(3,\)"):
        net.load_parameters(tmp_path / "file", allow_missing=True, ignore_extra=True)
    assert_close(values(net), before)


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("nn.Dense(2)(nd.ones((1, 2)))", RuntimeError, "not initialized"),
        ("net[0].weight.data()", gluon.DeferredInitializationError, "first forward"),
        ("net[0].bias.data(mx.cpu(1))", RuntimeError, r"not on cpu\(1\)"),
        ("net(np.ones((1, 2)))", TypeError, "ndarray"),
        ("net.add(nn.Sequential())", ValueError, "HybridSequential"),
        ("net.export('unwritten')", RuntimeError, "hybridize"),
        ("net.hybridize(backend='MKLDNN')", mx.MXNetError, "backend"),
        ("gluon.Trainer([net[0].bias], 'sgd').step(1)", UserWarning, "ignore_stale_grad"),
        ("nn.Conv2D(2, 3, layout='NWC')", mx.MXNetError, "NCHW or NHWC"),
        ("gluon.rnn.LSTM(4, layout='NCT')", ValueError, "NCT"),
    ],
)
def test_errors_say_what_is_wrong(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, globals() | {"net": network()})


def test_a_hybridized_branch_may_hold_a_layer_or_a_custom_operator():
    class Gated(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.layer = nn.Dense(1, in_units=1, use_bias=False, weight_initializer="ones")

        def hybrid_forward(self, F, x, gate):
            return F.contrib.cond(gate, lambda: self.layer(x), lambda: F.Custom(x, op_type="tripled_gradient"))

    block, x = Gated(), nd.array([[1], [2]])
    block.initialize()
    block.hybridize()
    x.attach_grad()
    for gate, weight_grad, input_grad in [(1, 3, [1, 1]), (0, 0, [3, 6])]:
        with autograd.record():
            block(x, nd.array([gate])).backward()
        assert block.layer.weight.grad().asscalar() == weight_grad
        assert x.grad.asnumpy().ravel().tolist() == input_grad


@pytest.mark.parametrize("on_kvstore", [None, False])
def test_copies_that_share_a_kvstore_train_as_one(on_copies, on_kvstore):  # noqa: F811
    def train(store, rows, start):
        layer = nn.Dense(2, in_units=2, prefix="layer_")
        layer.initialize(mx.init.Constant(start))
        trainer = gluon.Trainer(layer.collect_params(), "adam", {"learning_rate": 0.1}, store, None, on_kvstore)
        with autograd.record():
            loss = layer(rows)
        loss.backward()
        trainer.step(3)
        return values(layer), values(layer, gluon.Parameter.grad)

    rows = nd.arange(6).reshape(3, 2)
    results = on_copies(lambda store: train(store, rows[store.rank].reshape(1, 2), store.rank + 1))
    weights, sums = train("local", rows, 1)
    own = [train("local", row.reshape(1, 2), 1)[1] for row in rows]
    assert_close(results, [(weights, sums if on_kvstore is False else grads) for grads in own])


@pytest.mark.parametrize(
    ("options", "grads", "weights"),
    [
        ({}, [2, 4], [0.1, 0.1]),
        ({"update_on_kvstore": False}, [9, 9], [-0.2, -0.2]),
        ({"kvstore": None}, [2, 4], [0.7, 0.4]),
    ],
)
def test_what_steps_leave_in_gradients_that_add_up_on_two_contexts(options, grads, weights):
    weight = gluon.Parameter("weight", "add", shape=1)
    weight.initialize("ones", [mx.cpu(0), mx.cpu(1)])
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 0.1}, **options)
    for _ in range(2):
        with autograd.record():
            autograd.backward([copy * factor for factor, copy in enumerate(weight.list_data(), 1)])
        trainer.step(1)
    assert [grad.asscalar() for grad in weight.list_grad()] == grads
    assert [copy.asscalar() for copy in weight.list_data()] == pytest.approx(weights, abs=1e-6)


def test_contexts_that_update_by_themselves_all_resume_from_saved_states(tmp_path):
    def trained(stops):
        weight = gluon.Parameter("weight", shape=1)
        weight.initialize("ones", [mx.cpu(0), mx.cpu(1)])
        for step in range(4):
            if step in (0, stops):
                trainer = gluon.Trainer([weight], "adam", {"learning_rate": 0.2}, update_on_kvstore=False)
            if step == stops:
                trainer.load_states(tmp_path / "states")
            with autograd.record():
                autograd.backward([copy**4 for copy in weight.list_data()])
            trainer.step(1)
            trainer.save_states(tmp_path / "states")
        return trainer.optimizer.num_update, [copy.asscalar() for copy in weight.list_data()]

    count, (first, second) = trained(stops=2)
    assert count == 4 and first == second == trained(stops=None)[1][0]


class Sevens(mx.init.Initializer):
    def __call__(self, desc, arr):
        arr[:] = 7


@pytest.mark.parametrize(
    ("init", "own", "expected"),
    [
        (Sevens(), None, [7, 7]),
        (mx.init.Constant(5), None, [5, 0]),
        (mx.init.Constant(5), Sevens(), [7, 0]),
        (mx.init.Load({"layer_weight": nd.ones((1, 1)), "layer_bias": nd.full(1, 2)}), None, [1, 2]),
    ],
)
def test_the_models_initializer_is_called_for_every_parameter_but_a_constant(init, own, expected):
    layer = nn.Dense(1, in_units=1, weight_initializer=own, prefix="layer_")
    layer.params.get_constant("fixed", [3])
    layer.initialize(init)
    assert [array.item() for array in values(layer)] == [*expected, 3]


def test_a_child_decides_which_of_its_parameters_are_collected():
    class Frozen(nn.Dense):
        def collect_params(self, select=None):
            return super().collect_params(".*bias")

    net = nn.Sequential()
    net.add(Frozen(1, prefix="frozen_"))
    assert list(net.collect_params()) == ["frozen_bias"]


def test_a_regression_takes_whole_targets_that_float32_would_round():
    targets = mx.nd.array([2**24 + 1], dtype="int64")
    assert mx.gluon.loss.L1Loss()(mx.nd.zeros((1, 1)), targets).asscalar() == 2**24
