"""The names in Gluon's files, tied weights, and what a SymbolBlock takes from its variables."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd, sym
from oarlock_mx.gluon import nn
from tests.api.gluon_nets import NETS, layers_to_pickle, through_file, through_layers
from tests.support.compare import assert_close


@pytest.fixture
def released():
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "gluon-v1.zip") as archive:
        yield archive


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("symbol_inside", "0.0_weight 0.0_bias 0.1_weight 0.1_bias 1.weight 1.bias"),
        ("renaming_child", "0.0.kernel 0.0.bias 0.1.kernel 0.1.bias 1.weight 1.bias"),
    ],
)
def test_files_have_mxnets_names(tmp_path, kind, names):
    assert through_file(mx, kind, tmp_path / "file", "save")[0] == names.split()


@pytest.mark.parametrize(("kind", "prefix"), [*((kind, "body") for kind in NETS), ("symbol_inside", "second")])
@pytest.mark.parametrize("lenient", [False, True])
def test_new_and_released_files_load_whole(tmp_path, released, kind, prefix, lenient):
    _, expected = through_file(mx, kind, tmp_path / "new", "save")
    for path in (tmp_path / "new", released.extract(f"{kind}.params", tmp_path)):
        _, output = through_file(mx, kind, path, "load", prefix, allow_missing=lenient, ignore_extra=lenient)
        assert_close(output, expected)


def test_released_pickles_of_layers_keep_their_settings(released):
    net = pickle.loads(released.read("layers.pickle"))
    assert_close(through_layers(mx, net), through_layers(mx, layers_to_pickle(mx)))


@pytest.mark.parametrize("name", ["features.0.weight", "other_weight"])
def test_a_file_with_none_of_the_models_names_is_refused_whatever_the_options(tmp_path, name):
    layer = nn.Dense(1, in_units=1)
    nd.save(tmp_path / "file", {name: nd.ones((1, 1))})
    for load in (layer.load_parameters, layer.collect_params().load):
        with pytest.raises(ValueError, match=f"Nothing would be loaded: its names are like {name}"):
            load(tmp_path / "file", allow_missing=True, ignore_extra=True)


def test_an_exported_file_loads_although_its_names_have_dots(tmp_path):
    layer = nn.Dense(1, in_units=1, prefix="encoder.0.")
    nd.save(tmp_path / "file", {"arg:encoder.0.weight": nd.ones((1, 1)), "arg:encoder.0.bias": nd.ones(1)})
    layer.load_parameters(tmp_path / "file")
    assert layer(nd.ones((1, 1))).asscalar() == 2


class LanguageModel(gluon.HybridBlock):
    def __init__(self, tie):
        super().__init__()
        options = {"units": 3, "use_bias": False, "flatten": False}
        if tie == "to the head":
            head = nn.Dense(**options)
            body = nn.Embedding(3, 2, params=head.params)
        else:
            body = nn.Embedding(3, 2)
            head = nn.Dense(**options, params=None if tie == "by assignment" else body.params)
            head.weight = body.weight
        if tie == "head first":
            self.head = head
        self.body, self.head = body, head

    def hybrid_forward(self, F, words):
        return self.head(self.body(words))


@pytest.mark.parametrize("tie", ["to the body", "to the head", "by assignment", "head first"])
@pytest.mark.parametrize("hybrid", [False, True])
def test_a_tied_weight_gets_both_gradients_and_is_saved_once(tmp_path, tie, hybrid):
    net, weight, words = LanguageModel(tie), np.arange(6, dtype="float32").reshape(3, 2), nd.array([1])
    net.initialize(mx.init.Constant(weight))
    net.hybridize(hybrid)
    with autograd.record():
        net(words).backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    gradient = np.tile(weight[1], (3, 1))
    gradient[1] += weight.sum(0)
    assert_close([parameter.data().asnumpy() for parameter in net.collect_params().values()], [weight - gradient])

    net.save_parameters(tmp_path / "file", deduplicate=True)
    maker = "head" if tie == "to the head" else "body"
    assert list(nd.load(tmp_path / "file")) == [f"{maker}.weight"]
    twin, part = LanguageModel(tie), gluon.Block()
    setattr(part, maker, getattr(LanguageModel(tie), maker))
    for block in (twin, part):
        block.load_parameters(tmp_path / "file")
        assert_close(getattr(block, maker).weight.data().asnumpy(), weight - gradient)


def test_a_convolution_can_be_tied_to_its_transpose_after_a_cast():
    encoder = nn.Conv1D(2, 1, use_bias=False, in_channels=3)
    encoder.cast("float16")
    assert nn.Conv1DTranspose(3, 1, use_bias=False, params=encoder.params).weight is encoder.weight


def test_layers_that_disagree_about_a_tied_weight_are_refused():
    with pytest.raises(ValueError, match=r"has shape \(3, 2\)"):
        nn.Dense(4, params=nn.Embedding(3, 2).params)


@pytest.mark.parametrize("exported", [False, True])
def test_a_symbol_block_follows_the_attributes_of_its_variables(tmp_path, exported):
    data = sym.var("data")
    frozen = sym.var("frozen", shape=(2,), lr_mult=0, init=mx.init.Constant(3))
    slow = sym.var("slow", shape=(1,), lr_mult=0.5, wd_mult=0, init="ones", dtype="float64")
    net = gluon.SymbolBlock(sym.broadcast_add(sym.broadcast_add(data, frozen), slow.astype("float32")), data)
    net.initialize()
    if exported:
        net(nd.ones((1, 2)))
        net.export(tmp_path / "net")
        net = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data")
        net.initialize()
    with autograd.record():
        net(nd.ones((1, 2))).backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "wd": 1}).step(1)
    trained = {name: parameter.data().asnumpy() for name, parameter in net.collect_params().items()}
    assert_close(trained, {"frozen": np.full(2, 3, "float32"), "slow": np.array([0.9])})


def test_export_writes_multipliers_that_were_set_after_the_last_forward(tmp_path):
    layer = nn.Dense(1, prefix="layer_")
    layer.initialize()
    layer.hybridize()
    layer(nd.ones((1, 2)))
    layer.weight.lr_mult, layer.bias.wd_mult = 0, 0.25
    layer.export(tmp_path / "net")
    found = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params").params
    assert (found["layer_weight"].lr_mult, found["layer_bias"].wd_mult) == (0, 0.25)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_symbol_block_keeps_batch_norm_in_float32_beside_half_precision(ctx, tmp_path, in_a_loop):
    words = sym.var("data")
    rows = sym.FullyConnected(sym.Embedding(words, input_dim=4, output_dim=3), num_hidden=2)
    own = [sym.var(name, shape=(2,), init=mx.init.Constant(1.0001)) for name in "abcd"]
    if in_a_loop:
        normalized, _ = sym.contrib.foreach(lambda x, _: (sym.BatchNorm(x, *own), []), rows.expand_dims(0), [])
    else:
        normalized = sym.BatchNorm(rows, *own)
    net, x = nn.HybridSequential(), nd.array([0, 3])
    net.add(gluon.SymbolBlock(normalized, words))
    net.initialize(mx.init.Constant(0.5))
    net.hybridize()
    expected = net(x).asnumpy()
    net.cast("float16")
    assert_close(net(x).asnumpy(), expected.astype("float16"), 1e-2)
    assert [net[0].params[name].data().asnumpy()[0] for name in "abcd"] == [np.float32(1.0001)] * 4
    net.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert_close(imported(x).asnumpy(), net(x).asnumpy(), 0)
    net.cast("float32")
    assert_close(net(x).asnumpy(), expected)


def test_a_symbol_block_takes_inputs_that_cannot_be_float32(ctx):
    data = sym.var("data")
    net = gluon.SymbolBlock(data + sym.var("bias", shape=(2,), dtype="float64"), data)
    net.initialize(mx.init.One(), force_reinit=True)
    net.params["bias"].set_data(nd.ones(2, dtype="float64"))
    found = net(nd.array([1, 2], dtype="float64"))
    assert (found.dtype, found.asnumpy().tolist()) == (np.float64, [2, 3])
