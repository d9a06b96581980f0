"""ResNet-50's training step in bfloat16, as scripts write it. Each function returns `step()` and its metric.

A step brings its batch from the host and counts it in the metric, and reads nothing.
"""

import oarlock_mx as mx
from oarlock_mx.contrib import amp
from oarlock_mx.gluon import nn

OPTIMIZER = {"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4}


def _sequence(*blocks):
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def _convolve(channels, filters, size, stride=1):
    convolution = nn.Conv2D(filters, size, stride, size // 2, use_bias=False, in_channels=channels)
    return convolution, nn.BatchNorm(epsilon=1e-3, in_channels=filters)


class _Bottleneck(nn.HybridBlock):
    def __init__(self, channels, filters, stride):
        super().__init__()
        body = *_convolve(channels, filters, 1), nn.Activation("relu"), *_convolve(filters, filters, 3, stride)
        self.body = _sequence(*body, nn.Activation("relu"), *_convolve(filters, 4 * filters, 1))
        self.shortcut = _sequence(*_convolve(channels, 4 * filters, 1, stride)) if channels != 4 * filters else None

    def hybrid_forward(self, F, x):
        return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


def resnet50():
    """That of networks.py, layer for layer."""
    layers, channels = [*_convolve(3, 64, 7, 2), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)], 64
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(_Bottleneck(channels, filters, 2 if block == 0 and filters > 64 else 1))
            channels = 4 * filters
    return _sequence(*layers, nn.GlobalAvgPool2D(), nn.Dense(1000, in_units=channels))


def gluon_step(net, images, labels, initializer, hybridizes):
    amp.init("bfloat16")
    net.initialize(initializer, mx.gpu())
    net.hybridize(hybridizes)
    criterion, metric = mx.gluon.loss.SoftmaxCrossEntropyLoss(), mx.metric.Accuracy()
    trainer, batch = mx.gluon.Trainer(net.collect_params(), "sgd", OPTIMIZER), [*map(mx.nd.array, (images, labels))]

    def step():
        data, label = (each.as_in_context(mx.gpu()) for each in batch)
        with mx.autograd.record():
            scores = net(data)
            losses = criterion(scores, label)
        losses.backward()
        trainer.step(len(labels))
        metric.update([label], [scores])

    return step, metric


def module_step(symbol, images, labels, initializer):
    module, metric = mx.mod.Module(amp.convert_symbol(symbol, "bfloat16"), context=mx.gpu()), mx.metric.Accuracy()
    module.bind([("data", images.shape)], [("softmax_label", labels.shape)])
    module.init_params(initializer)
    module.init_optimizer(optimizer_params=OPTIMIZER)
    batch = mx.io.DataBatch([mx.nd.array(images)], [mx.nd.array(labels)])

    def step():
        module.forward_backward(batch)
        module.update()
        module.update_metric(metric, batch.label)

    return step, metric
