"""The benchmarked networks, written against `mx` so that Oarlock and MXNet build the same ones."""


def mlp(mx):
    net = mx.sym.Variable("data")
    for width in (1024, 1024):
        net = mx.sym.Activation(mx.sym.FullyConnected(net, num_hidden=width), act_type="relu")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")


def lenet(mx):
    net = mx.sym.Variable("data")
    for filters in (20, 50):
        net = mx.sym.Activation(mx.sym.Convolution(net, kernel=(5, 5), num_filter=filters), act_type="tanh")
        net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.Activation(mx.sym.FullyConnected(mx.sym.Flatten(net), num_hidden=500), act_type="tanh")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")


def _convolve(mx, net, filters, size, stride=1, groups=1):
    geometry = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2, size // 2), "num_group": groups}
    return mx.sym.BatchNorm(mx.sym.Convolution(net, num_filter=filters, no_bias=True, **geometry), fix_gamma=False)


def _relu(mx, net):
    return mx.sym.Activation(net, act_type="relu")


def _classify(mx, net, classes):
    net = mx.sym.Flatten(mx.sym.Pooling(net, kernel=(1, 1), global_pool=True, pool_type="avg"))
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=classes), name="softmax")


def resnet20(mx):
    net = _relu(mx, _convolve(mx, mx.sym.Variable("data"), 16, 3))
    for filters in (16, 32, 64):
        for block in range(3):
            stride = 2 if block == 0 and filters > 16 else 1
            body = _convolve(mx, _relu(mx, _convolve(mx, net, filters, 3, stride)), filters, 3)
            net = _relu(mx, body + (net if stride == 1 else _convolve(mx, net, filters, 1, stride)))
    return _classify(mx, net, 10)


def resnet50(mx, groups=1, widening=1):
    net = _relu(mx, _convolve(mx, mx.sym.Variable("data"), 64, 7, 2))
    net = mx.sym.Pooling(net, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            body = _relu(mx, _convolve(mx, net, widening * filters, 1))
            body = _relu(mx, _convolve(mx, body, widening * filters, 3, stride, groups))
            body = _convolve(mx, body, 4 * filters, 1)
            net = _relu(mx, body + (net if block else _convolve(mx, net, 4 * filters, 1, stride)))
    return _classify(mx, net, 1000)


def resnext50(mx):
    return resnet50(mx, groups=32, widening=2)


def mobilenet(mx):
    net, channels = _relu(mx, _convolve(mx, mx.sym.Variable("data"), 32, 3, 2)), 32
    for filters, blocks in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(blocks):
            net = _relu(mx, _convolve(mx, net, channels, 3, 2 if block == 0 and filters > 64 else 1, channels))
            net, channels = _relu(mx, _convolve(mx, net, filters, 1)), filters
    return _classify(mx, net, 1000)


WORK = {
    "mlp": (mlp, (128, 784)),
    "lenet": (lenet, (64, 1, 28, 28)),
    "resnet20": (resnet20, (64, 3, 32, 32)),
    "resnet50": (resnet50, (8, 3, 224, 224)),
    "resnext50": (resnext50, (4, 3, 224, 224)),
    "mobilenet": (mobilenet, (8, 3, 224, 224)),
}
"""Each network, with the shape of its batch."""
