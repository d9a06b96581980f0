"""Hybridizing changes no output, gradient, running statistic or trained weight of any layer, loss or container."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, gluon, nd
from oarlock_mx.gluon import nn
from tests.support.compare import assert_close

MODULES = (nn, gluon.contrib.nn, gluon.loss)


def filled(container, *blocks):
    container.add(*blocks)
    return container


def twice(block):
    return filled(nn.HybridSequential(), block, nn.Activation("tanh"), block)


def as_symbol(*blocks):
    body, data = filled(nn.HybridSequential(), *blocks), mx.sym.var("data")
    return gluon.SymbolBlock(body(data), data)


def windows(rank):
    return [
        f"Conv{rank}D(4, 2, strides=2, padding=1, groups=2, activation='relu')",
        f"Conv{rank}DTranspose(2, 2, strides=2, output_padding=1)",
        f"MaxPool{rank}D(2, ceil_mode=True)",
        f"AvgPool{rank}D(2, 1, 1, count_include_pad=False)",
        f"GlobalMaxPool{rank}D()",
        f"GlobalAvgPool{rank}D()",
        f"PixelShuffle{rank}D(2)",
    ]


BLOCKS = {
    "x": [
        "Dense(2, 'tanh')",
        "BatchNorm(momentum=0.5)",
        "BatchNormReLU()",
        "BatchNorm(scale=False, center=False)",
        "BatchNorm(use_global_stats=True)",
        "SyncBatchNorm(num_devices=1, momentum=0.5)",
        "LayerNorm()",
        *(f"Activation({kind!r})" for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")),
        "LeakyReLU(0.1)",
        "PReLU(in_channels=3)",
        "ELU(0.5)",
        "SELU()",
        "GELU()",
        "Swish(2)",
        "Dropout(0)",
        "Dropout(0.5)",
        "Identity()",
        "Lambda('tanh')",
        "HybridLambda(lambda F, x: F.tanh(x) * x)",
        "filled(Sequential(), Dense(3), Dropout(0.5), BatchNorm())",
        "filled(HybridSequential(), Dense(3), Dropout(0.5), BatchNorm(), Activation('relu'), Dropout(0.5))",
        "filled(HybridSequential())",
        "filled(Concurrent(), Dense(2), Identity())",
        "filled(HybridConcurrent(axis=0), Dense(3), Identity(), BatchNorm(), Dropout(0.5))",
        "filled(HybridSequential(), Dense(3), as_symbol(Dense(2), BatchNorm()))",
        "twice(Dense(3))",
        "twice(BatchNorm(momentum=0.5))",
        "twice(Dropout(0.5))",
    ],
    "classes": ["Embedding(3, 2)"],
    "line": [*windows(1), "Dense(2, flatten=False)", "Flatten()", "InstanceNorm(axis=2)", "BatchNorm(axis=-1)"],
    "image": [
        *windows(2),
        "GroupNorm(2)",
        "InstanceNorm(scale=True)",
        "ReflectionPad2D(1)",
        "Dropout(0.5, axes=(2, 3))",
        "filled(HybridSequential(), Conv2D(4, 2), BatchNorm(), Activation('relu'), MaxPool2D(), Flatten())",
    ],
    "volume": windows(3),
    "x other": ["L1Loss()", "L2Loss(batch_axis=1)", "HuberLoss(0.7)", "SDMLLoss()"],
    "x p": ["PoissonNLLLoss(compute_full=True)"],
    "line spelt": ["CTCLoss()"],
    "x signs rows": ["HingeLoss()", "SquaredHingeLoss()", "LogisticLoss()"],
    "x p rows p": ["SigmoidBinaryCrossEntropyLoss()"],
    "p p": ["SigmoidBCELoss(from_sigmoid=True)", "KLDivLoss(False)", "SoftmaxCELoss(sparse_label=False)"],
    "x classes rows": ["SoftmaxCrossEntropyLoss()"],
    "x other p": ["TripletLoss()"],
    "x other pairs": ["CosineEmbeddingLoss()"],
}
CASES = [(expression, inputs) for inputs, expressions in BLOCKS.items() for expression in expressions]


def made(expression):
    return eval(expression, globals() | {name: getattr(module, name) for module in MODULES for name in module.__all__})


def history(expression, inputs, hybrid, grad_req):
    rng = np.random.default_rng(0)
    shapes = {"x": (4, 3), "other": (4, 3), "line": (2, 4, 5), "image": (2, 4, 3, 3), "volume": (2, 8, 3, 3, 3)}
    arrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    arrays |= {"p": rng.random((4, 3)), "rows": rng.random((4, 1)), "signs": rng.choice([-1, 1], (4, 3))}
    arrays |= {"classes": [0, 2, 1, 1], "pairs": [1, -1, -1, 1], "spelt": [[0, 3], [2, -1]]}
    given = [nd.array(arrays[name]) for name in inputs.split()]
    block = made(expression)
    block.initialize()
    block.hybridize(hybrid)
    block(*given)
    parameters = list(block.collect_params().values())
    trained = [parameter for parameter in parameters if parameter.grad_req != "null"]
    for parameter in parameters:
        parameter.set_data(nd.array(rng.random(parameter.shape) + 0.5))
    for parameter in trained:
        parameter.grad_req = grad_req
    for array in given:
        array.attach_grad(grad_req)
    trainer = gluon.Trainer(parameters, "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.1})
    mx.random.seed(0)
    seen = []
    for trains in (True, True, False):
        with autograd.record(trains):
            output = block(*given) * 1
        output.backward(nd.array(rng.normal(size=output.shape)), train_mode=trains)
        grads = [array.grad for array in given] + [parameter.grad() for parameter in trained]
        seen.append([array.asnumpy() for array in (output, *grads)])
        trainer.step(4)
        seen.append([parameter.data().asnumpy() for parameter in parameters])
    return [*seen, block(*given).asnumpy(), nd.random.uniform().asnumpy()]


@pytest.mark.parametrize(("expression", "inputs"), CASES)
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.filterwarnings("ignore:Each layer of .* is hybridized by itself")
def test_hybridizing_changes_nothing(ctx, expression, inputs, grad_req):
    # Before a BatchNorm, a bias's gradient is a sum of terms that cancel.
    assert_close(*(history(expression, inputs, hybrid, grad_req) for hybrid in (True, False)), 1e-4, noise=1e-6)


def test_every_block_is_among_the_cases():
    tried = {type(block) for expression, _ in CASES for _, block in made(expression)._blocks()}
    offered = {getattr(module, name) for module in MODULES for name in module.__all__}
    assert offered - tried == {nn.Block, nn.HybridBlock, gluon.loss.Loss, gluon.contrib.nn.SparseEmbedding}
