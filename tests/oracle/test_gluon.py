import numpy as np
import pytest

import oarlock_mx as mx
from tests.api.gluon_nets import NETS, through_file
from tests.support.compare import assert_close


def through_layer(mx, expression, shape, hybrid):
    rng = np.random.RandomState(0)
    with mx.name.NameManager():
        layer = eval(expression, vars(mx.gluon.nn))
    layer.initialize()
    layer.hybridize(hybrid)
    x = mx.nd.array(rng.randint(4, size=shape) if "Embedding" in expression else rng.randn(*shape))
    layer(x)
    parameters = layer.collect_params()
    for parameter in parameters.values():
        parameter.set_data(mx.nd.array(rng.rand(*parameter.shape) + 0.1))
    x.attach_grad("null" if "Embedding" in expression else "write")
    with mx.autograd.record():
        y = layer(x)
    y.backward(mx.nd.array(rng.randn(*y.shape)))
    grads = {name: value.grad().asnumpy() for name, value in parameters.items() if value.grad_req != "null"}
    names = layer(mx.sym.var("x")).get_internals().list_outputs()
    return layer.name, list(parameters.keys()), names, y.asnumpy(), "Embedding" in expression or x.grad.asnumpy(), grads


LAYERS = {
    (3, 4): [
        "Dense(2, 'tanh')",
        "Embedding(4, 3)",
        "BatchNorm()",
        "LayerNorm(center=False)",
        "Activation('softrelu')",
        "LeakyReLU(0.1)",
        "PReLU(in_channels=4)",
        "ELU(0.5)",
        "GELU()",
        "Swish(2)",
        "HybridLambda('tanh')",
        "Dropout(0)",
    ],
    (2, 4, 5): [
        "Dense(2, use_bias=False, flatten=False)",
        "Conv1D(2, 3, 2, 1, groups=2)",
        "Conv1DTranspose(2, 3, 2, 1, 1)",
        "MaxPool1D(2, None, 0, 'NCW', True)",
        "GlobalAvgPool1D()",
        "InstanceNorm(axis=2, scale=True)",
        "Flatten()",
    ],
    (2, 4, 5, 5): [
        "Conv2D(3, (3, 2), dilation=2, activation='relu')",
        "Conv2DTranspose(2, 2, strides=2, use_bias=False)",
        "AvgPool2D(3, 2, 1, count_include_pad=False)",
        "GlobalMaxPool2D()",
        "GroupNorm(2)",
        "ReflectionPad2D(2)",
        "BatchNorm(scale=False)",
    ],
    (1, 2, 4, 4, 4): ["Conv3D(2, 2)", "MaxPool3D()", "AvgPool3D(2, 1)"],
}


@pytest.mark.parametrize(("expression", "shape"), [(text, shape) for shape in LAYERS for text in LAYERS[shape]])
def test_layers(mxnet, expression, shape):
    expected = mxnet(through_layer, expression, shape, False)
    for hybrid in (False, True):
        assert_close(through_layer(mx, expression, shape, hybrid), expected, 1e-4)


def through_loss(mx, expression, hybrid):
    rng = np.random.RandomState(0)
    arrays = {
        "x": rng.randn(4, 3) * (np.arange(3) > 0),
        "other": rng.randn(4, 3),
        "p": rng.rand(4, 3),
        "signs": rng.choice([-1, 1], (4, 3)),
        "pairs": [1, -1, -1, 1],
        "classes": [0, 2, 1, 1],
        "rows": rng.rand(4, 1),
    }
    arrays = {name: mx.nd.array(values) for name, values in arrays.items()}
    arrays["x"] += 0.01
    made, arguments = expression.split(" of ")
    loss, inputs = eval(made, vars(mx.gluon.loss)), eval(arguments, arrays)
    loss.hybridize(hybrid)
    inputs[0].attach_grad()
    with mx.autograd.record():
        value = loss(*inputs)
    value.backward()
    return value.asnumpy(), inputs[0].grad.asnumpy()


@pytest.mark.parametrize(
    "expression",
    [
        "L1Loss(2.0) of x, other, rows",
        "L2Loss(batch_axis=1) of x, other.reshape(-1)",
        "HuberLoss(0.7) of x, other",
        "HingeLoss(0.5) of x, signs",
        "SquaredHingeLoss() of x, signs",
        "LogisticLoss() of x * 50, signs",
        "LogisticLoss(label_format='binary') of x, p",
        "SigmoidBCELoss() of x, p, None, p[:1]",
        "SigmoidBCELoss(True) of p, signs > 0, rows, p[:1]",
        "SoftmaxCELoss() of x, classes, rows",
        "SoftmaxCELoss(sparse_label=False, from_logits=True) of x, p",
        "KLDivLoss(False) of x, p",
        "TripletLoss() of x, other, p",
        "CosineEmbeddingLoss(margin=0.1) of x, other, pairs",
    ],
)
def test_losses(mxnet, expression):
    expected = mxnet(through_loss, expression, False)
    for hybrid in (False, True):
        assert_close(through_loss(mx, expression, hybrid), expected)


def train(mx, optimizer, hybrid, folder):
    nn, rng, contexts = mx.gluon.nn, np.random.RandomState(0), [mx.cpu(0), mx.cpu(1)]
    with mx.name.NameManager():
        net = nn.HybridSequential()
        with net.name_scope():
            inner = nn.HybridSequential(prefix="")
            inner.add(nn.Dense(4, "tanh", use_bias=False), nn.BatchNorm(use_global_stats=True))
            net.add(inner, nn.Dense(4))
            net.add(nn.Dense(4, params=net[1].params))
    net.initialize(ctx=contexts)
    net.hybridize(hybrid)
    net(mx.nd.ones((1, 3)))
    for parameter in net.collect_params(".*weight").values():
        parameter.set_data(mx.nd.array(rng.randn(*parameter.shape)))
    net[1].bias.lr_mult = 2.0
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1, "wd": 0.1})
    dataset = mx.gluon.data.ArrayDataset(rng.randn(11, 3).astype("float32"), rng.randint(4, size=11).astype("float32"))
    loss = mx.gluon.loss.SoftmaxCELoss()
    np.random.seed(0)
    for batch in mx.gluon.data.DataLoader(dataset, 4, shuffle=True):
        parts = [mx.gluon.utils.split_and_load(part, contexts, even_split=False) for part in batch]
        with mx.autograd.record():
            losses = [loss(net(x), y) for x, y in zip(*parts)]
        mx.autograd.backward(losses)
        trainer.step(len(batch[0]))
    net.save_parameters(f"{folder}/structured")
    net.collect_params().save(f"{folder}/named")
    net.hybridize()
    result = net(mx.nd.ones((1, 3))).asnumpy()
    net.export(f"{folder}/net", 3)
    files = [mx.nd.load(f"{folder}/{name}") for name in ("structured", "named", "net-0003.params")]
    return result, [{name: saved[name].asnumpy() for name in sorted(saved)} for saved in files]


def imported(mx, folder):
    net = mx.gluon.SymbolBlock.imports(f"{folder}/net-symbol.json", "data", f"{folder}/net-0003.params")
    return net(mx.nd.ones((1, 3))).asnumpy()


@pytest.mark.parametrize(("optimizer", "hybrid"), [("sgd", False), ("adam", True)])
def test_training_gives_the_same_weights_and_each_reads_the_others_export(mxnet, tmp_path, optimizer, hybrid):
    ours = train(mx, optimizer, hybrid, str(tmp_path))
    assert_close(mxnet(imported, str(tmp_path)), ours[0])
    theirs = mxnet(train, optimizer, hybrid, str(tmp_path))
    assert_close(imported(mx, str(tmp_path)), theirs[0])
    assert_close(ours, theirs, 1e-4)


def load_and_clip(mx, last_batch):
    data = mx.gluon.data
    dataset = data.ArrayDataset(mx.nd.arange(22).reshape(11, 2), mx.nd.arange(11), list(range(11)))
    dataset = dataset.transform_first(lambda x: x * 2).filter(lambda sample: sample[2] != 3).shard(2, 1)
    loader = data.DataLoader(dataset, 3, last_batch=last_batch)
    passes = [(len(loader), [[part.asnumpy() for part in batch] for batch in loader]) for _ in range(2)]
    arrays = [mx.nd.ones(3), mx.nd.arange(4)]
    return passes, float(mx.gluon.utils.clip_global_norm(arrays, 2)), [array.asnumpy() for array in arrays]


@pytest.mark.parametrize("last_batch", ["keep", "discard", "rollover"])
def test_data_and_clipping(agree, last_batch):
    agree(load_and_clip, last_batch)


@pytest.mark.parametrize("kind", NETS)
def test_files_have_the_same_names_and_each_loads_the_others(mxnet, tmp_path, kind):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    expected = mxnet(through_file, kind, theirs, "save")
    assert_close(through_file(mx, kind, ours, "save"), expected)
    assert_close(through_file(mx, kind, theirs, "load"), expected)
    # MXNet takes a file with no dot in its names for the older format, and so cannot load these two of its own.
    if kind not in ("symbol_alone", "one_weight"):
        assert_close(mxnet(through_file, kind, ours, "load"), expected)


def tied_file(mx, path, saves):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Embedding(3, 2))
    net.add(mx.gluon.nn.Dense(3, flatten=False, params=net[0].params))
    if saves:
        net.initialize(mx.init.Normal(1))
        net.save_parameters(path, deduplicate=True)
    else:
        net.load_parameters(path)
    with mx.autograd.record():
        scores = net(mx.nd.array([0, 2]))
    scores.backward()
    return scores.asnumpy(), net[0].weight.grad().asnumpy()


def test_each_loads_the_others_file_of_tied_weights(mxnet, tmp_path):
    path = str(tmp_path / "tied")
    assert_close(tied_file(mx, path, True), mxnet(tied_file, path, False))
    assert_close(mxnet(tied_file, path, True), tied_file(mx, path, False))


def with_changed_setting(mx, expression, change):
    layer = eval(expression, vars(mx.gluon.nn))
    exec(change, {"layer": layer})
    layer.initialize(mx.init.One())
    with mx.autograd.record():
        return layer(mx.nd.array(np.random.RandomState(0).randn(2, 4, 5, 5))).asnumpy()


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("LayerNorm()", "layer._epsilon, layer._axis = 1.0, 1"),
        ("LayerNorm()", "layer._kwargs['eps'] = 1.0"),
        ("GroupNorm(2)", "layer._epsilon = 1.0"),
        ("InstanceNorm()", "layer._epsilon, layer._axis = 1.0, 2"),
        ("BatchNorm()", "layer._kwargs.update(use_global_stats=True, eps=1.0)"),
        ("BatchNorm()", "layer._epsilon = 1.0"),
        ("Conv2D(2, 3)", "layer._kwargs.update(dilate=(2, 2), pad=(2, 2))"),
        ("Conv2DTranspose(2, 3)", "layer._kwargs['stride'] = (2, 2)"),
        ("MaxPool2D()", "layer._kwargs.update(stride=(1, 1), pool_type='avg')"),
        ("ReflectionPad2D(1)", "layer._padding = (0, 0, 0, 0, 2, 1, 0, 2)"),
        ("Dense(2)", "layer._flatten = False"),
        ("Dropout(0.5)", "layer._rate = 0"),
        ("LeakyReLU(0.1)", "layer._alpha = 0.5"),
        ("Activation('relu')", "layer._act_type = 'tanh'"),
    ],
)
def test_settings_that_are_changed_after_construction(agree, expression, change):
    agree(with_changed_setting, expression, change, tolerance=1e-4)


def initialized_by_a_subclass(mx, calls_base):
    seen = []

    class Own(mx.init.Initializer):
        def __call__(self, desc, arr):
            own = desc.attrs["__init__"]
            seen.append((str(desc), own if isinstance(own, str) else own is self))
            if calls_base:
                super().__call__(desc, arr)
            arr += 10

        def _init_weight(self, name, arr):
            arr[:] = 7

    net = mx.gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(mx.gluon.nn.Dense(1), mx.gluon.nn.BatchNorm())
    net.initialize(Own())
    net(mx.nd.ones((1, 1)))
    return sorted(seen), [parameter.data().asnumpy() for parameter in net.collect_params().values()]


@pytest.mark.parametrize("calls_base", [False, True])
def test_an_initializer_that_overrides_its_call(agree, calls_base):
    agree(initialized_by_a_subclass, calls_base)


def stepped_on_two_contexts(mx, grad_req, options):
    weight = mx.gluon.Parameter("weight", grad_req, shape=(2,))
    weight.initialize(mx.init.One(), [mx.cpu(0), mx.cpu(1)])
    trainer = mx.gluon.Trainer([weight], "adam", {"learning_rate": 0.1}, **options)
    for _ in range(3):
        with mx.autograd.record():
            losses = [copy**2 * factor for copy, factor in zip(weight.list_data(), (-1, 3))]
        mx.autograd.backward(losses)
        trainer.step(2)
    return [array.asnumpy() for array in weight.list_data() + weight.list_grad()]


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("options", [{}, {"update_on_kvstore": False}, {"kvstore": None}])
def test_weights_and_gradients_on_each_context(agree, grad_req, options):
    agree(stepped_on_two_contexts, grad_req, options)
