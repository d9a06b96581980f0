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


def _convolve(mx, net, filters, size, stride=1, groups=1, **norm):
    geometry = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2, size // 2), "num_group": groups}
    net = mx.sym.Convolution(net, num_filter=filters, no_bias=True, **geometry)
    return mx.sym.BatchNorm(net, fix_gamma=False, **norm)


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


def _stem(mx, **norm):
    net = _relu(mx, _convolve(mx, mx.sym.Variable("data"), 64, 7, 2, **norm))
    return mx.sym.Pooling(net, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")


def _bottlenecks(mx, net, stages, groups=1, widening=1, **norm):
    for filters, blocks in stages:
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            body = _relu(mx, _convolve(mx, net, widening * filters, 1, **norm))
            body = _relu(mx, _convolve(mx, body, widening * filters, 3, stride, groups, **norm))
            body = _convolve(mx, body, 4 * filters, 1, **norm)
            net = _relu(mx, body + (net if block else _convolve(mx, net, 4 * filters, 1, stride, **norm)))
    return net


_RESNET50_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))


def resnet50(mx, groups=1, widening=1):
    return _classify(mx, _bottlenecks(mx, _stem(mx), _RESNET50_STAGES, groups, widening), 1000)


def vgg16(mx):
    net = mx.sym.Variable("data")
    for filters, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(layers):
            net = _relu(mx, mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=filters))
        net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max")
    for _ in range(2):
        net = mx.sym.Dropout(_relu(mx, mx.sym.FullyConnected(net, num_hidden=4096)))
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=1000), name="softmax")


ANCHORS, REGIONS, KINDS = 9, 128, 21


def faster_rcnn(mx):
    """On ResNet-50 with frozen statistics, whose last stage is the head. The targets of both stages are inputs."""

    def box_loss(guess, name):
        error = (guess - mx.sym.Variable(f"{name}_target")) * mx.sym.Variable(f"{name}_mask")
        return mx.sym.MakeLoss(mx.sym.smooth_l1(error, scalar=3), name=name)

    features = _bottlenecks(mx, _stem(mx, use_global_stats=True), _RESNET50_STAGES[:3], use_global_stats=True)
    hidden = _relu(mx, mx.sym.Convolution(features, kernel=(3, 3), pad=(1, 1), num_filter=512))
    scores, offsets = (mx.sym.Convolution(hidden, kernel=(1, 1), num_filter=each * ANCHORS) for each in (2, 4))
    ignoring = {"use_ignore": True, "normalization": "valid"}
    objects = mx.sym.SoftmaxOutput(scores.reshape((0, 2, -1, 0)), multi_output=True, name="objects", **ignoring)
    chances = mx.sym.softmax(scores.reshape((0, 2, -1, 0)), axis=1).reshape((0, 2 * ANCHORS, -1, 0))
    regions = mx.sym.contrib.Proposal(
        chances, offsets, mx.sym.Variable("im_info"), scales=(8, 16, 32), rpn_post_nms_top_n=REGIONS
    )
    net = mx.sym.ROIPooling(features, regions, pooled_size=(14, 14), spatial_scale=1 / 16)
    net = _bottlenecks(mx, net, _RESNET50_STAGES[3:], use_global_stats=True)
    net = mx.sym.Pooling(net, kernel=(1, 1), global_pool=True, pool_type="avg")
    kinds = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=KINDS), normalization="batch", name="kinds")
    boxes = box_loss(mx.sym.FullyConnected(net, num_hidden=4 * KINDS), "boxes")
    return mx.sym.Group([objects, box_loss(offsets, "anchors"), kinds, boxes])


BERT_WORDS = 30522


def bert(mx, length=512, layers=12, width=768, heads=12):
    """BERT-base as GluonNLP 0.10 arranges it, with time first and the heads' projections interleaved.

    It also takes each token's `sentence`, and each row's `length`.
    """
    F, var = mx.sym, mx.sym.Variable

    def dense(net, units):
        return F.FullyConnected(net, num_hidden=units, flatten=False)

    def normed(net, residual):
        return F.LayerNorm(F.Dropout(dense(net, width), 0.1) + residual, eps=1e-12)

    def attend(net, name):
        weights = [var(f"{name}_{role}_weight", shape=(width, width)).reshape((heads, -1, width)) for role in "qkv"]
        biases = [var(f"{name}_{role}_bias", shape=(width,)).reshape((heads, -1)) for role in "qkv"]
        weight, bias = F.concat(*weights, dim=1).reshape((-1, width)), F.stack(*biases, axis=1).reshape(-1)
        projected = F.FullyConnected(net, weight, bias, num_hidden=3 * width, flatten=False)
        scores = F.contrib.interleaved_matmul_selfatt_qk(projected, heads=heads)
        of_heads = F.broadcast_axis(F.expand_dims(of_queries, 1), axis=1, size=heads).reshape((-1, length))
        chances = F.Dropout(F.softmax(scores, of_heads, use_length=True), 0.1)
        return F.contrib.interleaved_matmul_selfatt_valatt(projected, chances, heads=heads)

    net = F.Embedding(var("data"), input_dim=BERT_WORDS, output_dim=width)
    net = (net + F.Embedding(var("sentence"), input_dim=2, output_dim=width)).transpose((1, 0, 2))
    places, lengths = F.contrib.arange_like(net, axis=0), var("length")
    of_queries = F.cast(F.broadcast_add(lengths.reshape((-1, 1)), F.zeros_like(places).reshape((1, -1))), "int32")
    net = F.broadcast_add(net, F.expand_dims(F.Embedding(places, input_dim=length, output_dim=width), 1))
    net = F.LayerNorm(F.Dropout(net, 0.1), eps=1e-12)
    for layer in range(layers):
        net = normed(attend(net, f"attention{layer}"), net)
        net = normed(F.LeakyReLU(dense(net, 4 * width), act_type="gelu"), net)
    net = F.SequenceMask(net, lengths, use_sequence_length=True).transpose((1, 0, 2))
    pooled = F.tanh(dense(F.slice(net, (0, 0, 0), (None, 1, None)).reshape((-1, width)), width))
    return F.SoftmaxOutput(dense(F.Dropout(pooled, 0.1), 2), name="softmax")


def lstm(mx, words=1000, width=200):
    """That of gluon_networks.py, with the batch first."""
    net = mx.sym.Embedding(mx.sym.Variable("data").transpose(), input_dim=words, output_dim=width)
    start = mx.sym.zeros_like(net.slice_axis(axis=0, begin=0, end=2))
    weights = mx.sym.Variable("lstm_weight", init=mx.init.Uniform())
    net = mx.sym.RNN(net, weights, start, start, state_size=width, num_layers=2, mode="lstm").transpose((1, 0, 2))
    net = mx.sym.FullyConnected(net, num_hidden=words, flatten=False)
    return mx.sym.SoftmaxOutput(net, preserve_shape=True, name="softmax")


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
