"""The same Gluon training step in Oarlock, MXNet and PyTorch: a host batch, forward, backward, Adam, and its losses.

Each function takes a network's name, and returns `step(batch, drops) -> losses`.
"""

import sys

import numpy as np
from frame import ROOT

LEARNING_RATE = 1e-5
SHAPES = {"resnet20": (64, 3, 32, 32), "transformer": (32, 64), "lstm": (35, 32), "gru": (35, 32), "bert": (4, 128)}
WITH_DROPOUT = ("bert",)


def batch_of(name):
    """The inputs, and then the labels."""
    rng, shape = np.random.default_rng(0), SHAPES[name]
    if name == "resnet20":
        return rng.standard_normal(shape, "float32"), rng.integers(0, 10, shape[0])
    if name == "bert":
        lengths, labels = rng.integers(shape[1] // 2, shape[1], shape[0]), rng.integers(0, 2, shape[0])
        return rng.integers(0, 30522, shape), rng.integers(0, 2, shape), lengths, labels
    return rng.integers(0, 1000, shape), rng.integers(0, 1000, shape)


def _weights(shapes):
    """One stream, so that three matrices get what another side draws as one."""
    rng = np.random.default_rng(1)
    return (rng.standard_normal(shape, "float32") * np.float32(np.prod(shape[1:]) ** -0.5) for shape in shapes)


def mxnet_step(name, imperative=False, toolkits="mxnet"):
    sys.path.append(str(ROOT / ".venv-toolkits" / toolkits))
    import gluon_networks
    import mxnet as mx

    net, criterion = getattr(gluon_networks, name)(), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Zero())
    net(*(mx.nd.array(each) for each in batch_of(name)[:-1]))
    matrices = [each for each in net.collect_params().values() if len(each.shape) > 1]
    for parameter, values in zip(matrices, _weights(each.shape for each in matrices)):
        parameter.set_data(mx.nd.array(values))
    for block in () if imperative else (net, criterion):
        block.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": LEARNING_RATE})

    def step(batch, drops):
        *inputs, labels = (mx.nd.array(each) for each in batch)
        with mx.autograd.record(train_mode=drops or name not in WITH_DROPOUT):
            losses = criterion(net(*inputs), labels)
        losses.backward(train_mode=drops or name not in WITH_DROPOUT)
        trainer.step(len(labels))
        mx.nd.waitall()
        return losses.asnumpy()

    return step


def oarlock_step(name, imperative=False):
    import oarlock
    from oarlock_engine.support.host_memory import keep_freed_memory

    # As `oarlock run` does.
    oarlock.install_as_mxnet(restore_removed=True)
    keep_freed_memory()
    return mxnet_step(name, imperative, "oarlock")


def torch_step(name, channels_last=False, compiles=False):
    import torch
    import torch_gluon_networks

    torch.set_flush_denormal(True)
    model = getattr(torch_gluon_networks, name)()
    matrices = [each for each in model.parameters() if each.ndim > 1]
    for parameter, values in zip(matrices, _weights(tuple(each.shape) for each in matrices)):
        parameter.data.copy_(torch.from_numpy(values))
    for key, parameter in model.named_parameters():
        if "bias" in key:
            parameter.data.zero_()
    layout = torch.channels_last if channels_last else torch.preserve_format
    model = model.to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def losses_of(first, *others):
        scores, labels = model(first.to(memory_format=layout), *others[:-1]), others[-1]
        losses = torch.nn.functional.cross_entropy(scores.flatten(0, -2), labels.flatten(), reduction="none")
        return losses.view(len(labels), -1).mean(1)

    compiled = torch.compile(losses_of) if compiles else losses_of

    def step(batch, drops):
        # Steps without dropout only show agreement, and are not worth compiling a second time.
        model.train(drops or name not in WITH_DROPOUT)
        optimizer.zero_grad()
        losses = (compiled if model.training else losses_of)(*map(torch.from_numpy, batch))
        losses.mean().backward()
        optimizer.step()
        return losses.detach().numpy()

    return step
