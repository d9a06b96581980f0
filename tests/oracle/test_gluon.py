import numpy as np
import pytest

import oarlock_mx as mx
from tests.compare import assert_close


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
