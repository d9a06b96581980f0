"""`mx.contrib.amp`. These use bfloat16, since float16 is for GPU contexts: tests/toolkits trains in that."""

import json

import ml_dtypes
import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx import _precision, autograd, gluon, nd, sym
from oarlock_mx.contrib import amp
from oarlock_mx.gluon import nn

HALF = ml_dtypes.bfloat16
both_ways = pytest.mark.parametrize("hybrid", [False, True])


@pytest.fixture(autouse=True)
def not_started(monkeypatch):
    monkeypatch.setattr(_precision, "started", None)
    monkeypatch.setattr(_precision, "first_scale", None)
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)


class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__(prefix="net_")
        with self.name_scope():
            self.first, self.norm, self.last = nn.Dense(4, use_bias=False), nn.BatchNorm(), nn.Dense(3)

    def hybrid_forward(self, F, x):
        return self.last(F.tanh(self.norm(self.first(x))) + x)


def made(hybrid, contexts=None):
    mx.random.seed(0)
    net = Net()
    net.initialize(mx.init.Normal(0.5), contexts or mx.cpu())
    net.hybridize(hybrid)
    net(rows())
    return net


def rows(ctx=None):
    return nd.array(np.random.RandomState(0).randn(6, 4), ctx)


def weights(net, ctx=None):
    trained = [each for each in net.collect_params().values() if each.grad_req != "null"]
    return np.concatenate([each.data(ctx or mx.cpu()).asnumpy().ravel() for each in trained])


def backward(net, trainer, contexts, factors=(1, 1)):
    with autograd.record():
        losses = [net(rows(ctx)).square().mean() * factor for ctx, factor in zip(contexts, factors)]
        if trainer is None:
            return autograd.backward(losses)
        with amp.scale_loss(losses, trainer) as scaled:
            return autograd.backward(scaled)


def scaled_trainer(net, **options):
    amp.init("bfloat16")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, **options)
    amp.init_trainer(trainer)
    return trainer


@both_ways
@pytest.mark.parametrize("on_kvstore", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_training_follows_float32(hybrid, on_kvstore, count):
    contexts = [mx.cpu(at) for at in range(count)]
    plain, mixed = made(hybrid, contexts), made(hybrid, contexts)
    start, trainer = weights(plain), gluon.Trainer(plain.collect_params(), "sgd", {"learning_rate": 0.1})
    backward(plain, None, contexts)
    trainer.step(2)
    trainer = scaled_trainer(mixed, update_on_kvstore=on_kvstore)
    backward(mixed, trainer, contexts)
    trainer.step(2)
    assert mixed(rows()).dtype == HALF and mixed.first.weight.grad(mx.cpu()).dtype == np.float32
    assert (
        0
        < np.linalg.norm(weights(mixed, contexts[-1]) - weights(plain))
        < 0.03 * np.linalg.norm(start - weights(plain))
    )


@pytest.mark.parametrize("options", [{}, {"update_on_kvstore": False}, {"kvstore": None}])
def test_an_overflow_on_one_context_skips_the_step_on_all(options):
    contexts = [mx.cpu(0), mx.cpu(1)]
    net = made(True, contexts)
    trainer, start = scaled_trainer(net, **options), weights(net)
    scaler = trainer._amp_loss_scaler
    backward(net, trainer, contexts, (1, 1e38))
    trainer.step(1)
    assert all((weights(net, ctx) == start).all() for ctx in contexts)
    assert (scaler.loss_scale, trainer.optimizer.num_update) == (2**15, 0)
    scaler._scale_seq_len = 2
    for expected in (2**15, 1), (2**16, 0):
        backward(net, trainer, contexts)
        trainer.step(1)
        assert (scaler.loss_scale, scaler._unskipped) == expected
    assert trainer.optimizer.num_update == 2


def test_unscaled_gradients_are_not_divided_again():
    net = made(False)
    trainer, start = scaled_trainer(net), net.last.bias.data().asnumpy()
    backward(net, None, [mx.cpu()])
    true = net.last.bias.grad().asnumpy()
    backward(net, trainer, [mx.cpu()])
    amp.unscale(trainer)
    np.testing.assert_allclose(net.last.bias.grad().asnumpy(), true)
    trainer.step(1)
    np.testing.assert_allclose(net.last.bias.data().asnumpy(), start - 0.1 * true, rtol=1e-5)


@both_ways
def test_a_loss_operator_takes_the_current_scale(hybrid):
    loss = nn.HybridLambda(lambda F, x, label: F.LinearRegressionOutput(x, label, grad_scale=3))
    loss.hybridize(hybrid)
    scaler, x = scaled_trainer(made(False))._amp_loss_scaler, nd.ones((2, 1))
    x.attach_grad()
    for scale in 8, 4:
        scaler._loss_scale = scale
        with autograd.record():
            output = loss(x, nd.zeros((2, 1)))
        output.backward()
        assert x.grad.asnumpy().tolist() == [[3 * scale]] * 2


@both_ways
def test_a_net_that_was_cast_takes_float32_and_trains(hybrid):
    net = made(hybrid)
    net.cast(HALF)
    trainer, start = scaled_trainer(net), weights(net)
    backward(net, trainer, [mx.cpu()])
    trainer.step(1)
    assert net.first.weight.data().dtype == HALF and 0 < np.abs(weights(net) - start).max() < 1


def test_which_calls_are_narrowed():
    amp.init("bfloat16", fp32_ops=["batch_dot"], conditional_fp32_ops=[("Activation", "act_type", ["softrelu"])])
    x = nd.ones((2, 2))
    half = nd.dot(x, x)
    kept = half, half.T, half.copy(), nd.elemwise_add(half, half), nd.zeros_like(half), nd.Activation(half, "relu")
    widened = half + x, half.sum(), half.exp(), nd.Activation(half, "softrelu"), nd.batch_dot(x[None], x[None])
    assert [each.dtype for each in kept] == [HALF] * 6 and [each.dtype for each in widened] == [np.float32] * 5
    assert nd.dot(x.astype("float64"), x.astype("float64")).dtype == np.float64


@both_ways
def test_float16_leaves_the_cpu_alone(hybrid):
    amp.init()
    assert amp.amp._amp_initialized and made(hybrid)(rows()).dtype == np.float32
    half = rows().astype("float16")
    assert (half.exp().dtype, (half + rows()).dtype) == (np.float16, np.float32)


@pytest.mark.parametrize("casts_weights", [False, True])
def test_a_converted_block_is_close_and_can_be_exported(casts_weights, tmp_path):
    net = made(True)
    converted = amp.convert_hybrid_block(net, ctx=mx.cpu(), cast_optional_params=casts_weights)
    found = converted(rows())
    assert found.dtype == np.float16 and net.first.weight.data().dtype == np.float32
    np.testing.assert_allclose(found.asnumpy(), net(rows()).asnumpy(), atol=0.01)
    dtypes = {name: each.data().dtype for name, each in converted.collect_params().items()}
    assert dtypes[net.norm.gamma.name] == np.float32
    assert dtypes[net.first.weight.name] == (np.float16 if casts_weights else np.float32)
    converted.export(tmp_path / "net", remove_amp_cast=False)
    again = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert (again(rows()).asnumpy() == found.asnumpy()).all()


def test_an_export_has_casts_only_if_asked(tmp_path):
    amp.init("bfloat16")
    net = made(True)
    for removes in True, False:
        net.export(tmp_path / "net", remove_amp_cast=removes)
        nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
        assert any(node["op"] == "amp_cast" for node in nodes) != removes


def test_a_converted_model_keeps_excluded_nodes_and_its_data_in_float32():
    net = sym.FullyConnected(sym.FullyConnected(sym.var("x"), num_hidden=4, name="a"), num_hidden=2, name="b")
    given = {"a_weight": rows()[:4], "a_bias": rows()[0], "b_weight": rows()[:2], "b_bias": rows()[0, :2]}
    converted, arguments, _ = amp.convert_model(net, given, {}, excluded_sym_names=["b"], cast_optional_params=True)
    assert [name for name, array in arguments.items() if array.dtype == np.float16] == ["a_weight", "a_bias"]
    assert converted.infer_type(x="float32")[0] == [np.float32, np.float16, np.float16, np.float32, np.float32]
    (found,), (expected,) = converted.eval(x=rows(), **arguments), net.eval(x=rows(), **given)
    assert 0 < np.abs(found.asnumpy() - expected.asnumpy()).max() < 0.05
    assert "amp_cast" not in amp.convert_symbol(net, target_dtype_ops=["Convolution"]).tojson(False)


def test_a_converted_bucketing_module_predicts():
    def generate(length):
        return sym.FullyConnected(sym.var("data"), num_hidden=2, flatten=False, name="fc"), ["data"], []

    batch, outputs = mx.io.DataBatch([rows()], bucket_key=6, provide_data=[("data", (6, 4))]), []
    module = mx.mod.BucketingModule(generate, 6)
    module.bind(batch.provide_data, for_training=False)
    module.init_params(mx.init.Normal(1))
    converted = amp.convert_bucketing_module(module)
    converted.bind(batch.provide_data, for_training=False)
    for each in module, converted:
        each.forward(batch)
        outputs.append(each.get_outputs()[0].asnumpy())
    assert outputs[1].dtype == np.float16
    np.testing.assert_allclose(*outputs, atol=0.01)


def test_each_operator_is_on_one_list():
    lists = amp.list_lp16_ops, amp.list_lp16_fp32_ops, amp.list_widest_type_cast, amp.list_fp32_ops
    found = [each("float16") for each in lists]
    assert sorted(name for names in found for name in names) == sorted(OPERATORS)
    assert all(name in names for name, names in zip(("Convolution", "Pooling", "Concat", "exp"), found))
    assert "SoftmaxOutput" in amp.list_loss_output_functions("bfloat16")


def test_mistakes_are_named():
    net = made(False)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for call, message in [
        (lambda: amp.init_trainer(trainer), r"amp.init\(\)"),
        (lambda: amp.scale_loss(rows(), trainer).__enter__(), "init_trainer"),
        (lambda: amp.unscale(trainer.optimizer), "Trainer"),
        (lambda: amp.init("float32"), "float16 or bfloat16"),
        (lambda: amp.init(fp32_ops=["Convolutoin"]), "Convolutoin"),
        (lambda: amp.init(target_precision_ops=["dot"], fp32_ops=["dot"]), "both"),
        (lambda: amp.init(conditional_fp32_ops=[("Activation", "kind", ["relu"])]), "kind"),
        (lambda: amp.convert_hybrid_block(net), "hybridize"),
    ]:
        with pytest.raises(Exception, match=message):
            call()
    assert not amp.amp._amp_initialized
