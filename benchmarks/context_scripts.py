"""MXNet programs that use several contexts, for `oarlock run`. Each prints its steps' seconds and losses as JSON.

context_scripts.py PROGRAM CONTEXTS STEPS [START]: each context has 32 rows, and no step begins before the time START.
"""

import json
import sys
import time

import mxnet as mx
import networks
import numpy as np
import python_network
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

ROWS = 32
WARM_UP = 6
OPTIMIZER = {"learning_rate": 0.01, "momentum": 0.9}


class Residual(nn.HybridBlock):
    def __init__(self, channels, stride):
        super().__init__()
        self.body = nn.HybridSequential()
        self.body.add(nn.Conv2D(channels, 3, stride, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(nn.Conv2D(channels, 3, 1, 1, use_bias=False), nn.BatchNorm())
        self.shortcut = nn.Conv2D(channels, 1, stride, use_bias=False) if stride > 1 else None

    def hybrid_forward(self, F, x):
        return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


class Encoder(nn.HybridBlock):
    def __init__(self, width=128, heads=4):
        super().__init__()
        self.heads, self.scale = heads, (width / heads) ** -0.5
        self.project, self.merge = nn.Dense(3 * width, flatten=False), nn.Dense(width, flatten=False)
        self.widen, self.narrow = nn.Dense(4 * width, "relu", flatten=False), nn.Dense(width, flatten=False)
        self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        query, key, value = (
            F.reshape(F.transpose(F.reshape(part, (0, 0, self.heads, -1)), (0, 2, 1, 3)), (-3, 0, 0))
            for part in F.split(self.project(x), 3, axis=2)
        )
        mixed = F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True) * self.scale), value)
        mixed = F.reshape(F.transpose(F.reshape(mixed, (-4, -1, self.heads, 0, 0)), (0, 2, 1, 3)), (0, 0, -1))
        x = self.first_norm(x + self.merge(mixed))
        return self.second_norm(x + self.narrow(self.widen(x)))


def gluon_step(net, contexts, data, labels):
    net.initialize(mx.init.Xavier(), contexts)
    trainer, criterion = gluon.Trainer(net.collect_params(), "sgd", OPTIMIZER), gluon.loss.SoftmaxCrossEntropyLoss()

    def step():
        parts = zip(gluon.utils.split_and_load(data, contexts), gluon.utils.split_and_load(labels, contexts))
        with autograd.record():
            losses = [criterion(net(x), y) for x, y in parts]
        for loss in losses:
            loss.backward()
        trainer.step(len(data))
        return sum(loss.sum().asscalar() for loss in losses) / len(data)

    return step


def gluon_resnet(contexts):
    net, rows = nn.HybridSequential(), ROWS * len(contexts)
    net.add(nn.Conv2D(16, 3, 1, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
    net.add(*(Residual(width, 2 if at == 0 and width > 16 else 1) for width in (16, 32, 64) for at in range(3)))
    net.add(nn.GlobalAvgPool2D(), nn.Dense(10))
    net.hybridize()
    return gluon_step(net, contexts, nd.random.normal(shape=(rows, 3, 32, 32)), nd.arange(rows) % 10)


def gluon_transformer(contexts):
    """Two layers, 128 wide with 4 heads, on 16 x 64 tokens for each context."""
    net = nn.HybridSequential()
    net.add(nn.Embedding(1000, 128), Encoder(), Encoder(), nn.Dense(1000, flatten=False))
    tokens = nd.array(np.random.randint(0, 1000, (ROWS // 2 * len(contexts), 64)))
    return gluon_step(net, contexts, tokens, tokens)


def batch_for(network, contexts):
    rows = ROWS * len(contexts)
    shape = (python_network.WIDTH,) if network == "python" else networks.WORK[network][1][1:]
    symbol = (python_network.build if network == "python" else networks.WORK[network][0])(mx)
    batch = mx.io.DataBatch([nd.random.normal(shape=(rows, *shape))], [nd.arange(rows) % 10])
    return symbol, batch, [("data", (rows, *shape))], [("softmax_label", (rows,))]


def scored(update_metric, batch):
    update_metric(metric := mx.metric.CrossEntropy(), batch.label)
    return metric.get()[1]


def module_step(network, contexts):
    symbol, batch, *shapes = batch_for(network, contexts)
    module = mx.mod.Module(symbol, context=contexts)
    module.bind(*shapes)
    module.init_params(mx.init.Xavier())
    module.init_optimizer("device", optimizer_params=OPTIMIZER)

    def step():
        module.forward_backward(batch)
        module.update()
        return scored(module.update_metric, batch)

    return step


def own_module_step(contexts):
    """As a program's own module class does it: an executor for each context, and a push and pull for each weight."""
    symbol, batch, *shapes = batch_for("python", contexts)
    names = [name for name in symbol.list_arguments() if name not in ("data", "softmax_label")]
    group = mx.mod.executor_group.DataParallelExecutorGroup(symbol, contexts, None, *shapes, names, True, False)
    store = mx.kv.create("device")
    store.set_optimizer(mx.optimizer.SGD(rescale_grad=1 / len(batch.data[0]), **OPTIMIZER))
    for name, copies in zip(names, group.param_arrays):
        store.broadcast(name, nd.random.normal(0, 0.03, copies[0].shape), copies)

    def step():
        group.forward(batch)
        group.backward()
        for name, copies, gradients in zip(names, group.param_arrays, group.grad_arrays):
            store.push(name, gradients)
            store.pull(name, copies)
        return scored(group.update_metric, batch)

    return step


def calls(contexts):
    """The script's own seconds for a call, in a burst that it does not wait for."""
    left, right = (nd.ones((4, 4), contexts[-1]) for _ in range(2))

    def step():
        nd.waitall()
        began = time.perf_counter()
        for _ in range(1000):
            left + right
        return (time.perf_counter() - began) / 1000

    return step


PROGRAMS = {
    "gluon_resnet": gluon_resnet,
    "gluon_transformer": gluon_transformer,
    "own_module": own_module_step,
    "module_resnet": lambda contexts: module_step("resnet20", contexts),
    "module_python": lambda contexts: module_step("python", contexts),
    "calls": calls,
}


def main(program, contexts, steps, start=0):
    mx.random.seed(0)
    np.random.seed(0)
    step = PROGRAMS[program]([mx.gpu(index) for index in range(int(contexts))])
    losses, seconds = [float(step()) for _ in range(WARM_UP)], []
    time.sleep(max(float(start) - time.time(), 0))
    for _ in range(int(steps)):
        began = time.perf_counter()
        losses.append(float(step()))
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": seconds, "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
