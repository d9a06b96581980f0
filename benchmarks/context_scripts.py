"""MXNet programs that use several contexts, for `oarlock run`. Each prints its steps' seconds and losses as JSON.

context_scripts.py PROGRAM CONTEXTS STEPS [START]: each context has 32 rows, and no step begins before the time START.
"""

import json
import sys
import time

import gluon_networks
import mxnet as mx
import networks
import numpy as np
import python_network
from mxnet import autograd, gluon, nd

ROWS = 32
WARM_UP = 6
OPTIMIZER = {"learning_rate": 0.01, "momentum": 0.9}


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
    net, rows = gluon_networks.resnet20(), ROWS * len(contexts)
    net.hybridize()
    return gluon_step(net, contexts, nd.random.normal(shape=(rows, 3, 32, 32)), nd.arange(rows) % 10)


def gluon_transformer(contexts):
    """Two layers, 128 wide with 4 heads, on 16 x 64 tokens for each context."""
    tokens = nd.array(np.random.randint(0, 1000, (ROWS // 2 * len(contexts), 64)))
    return gluon_step(gluon_networks.transformer(), contexts, tokens, tokens)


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
