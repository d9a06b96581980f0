"""Trains a small SSD as GluonCV's script does, in float32 and then in float16, and writes the losses."""

import gluoncv
import mxnet as mx
import numpy as np
from gluoncv.data.batchify import Stack, Tuple
from gluoncv.data.transforms.presets.ssd import SSDDefaultTrainTransform
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from mxnet.gluon import nn

SIZE, CONTEXTS = 32, [mx.gpu(0), mx.gpu(1)]


class Features(nn.HybridBlock):
    def __init__(self, **options):
        super().__init__()
        self.layers = nn.HybridSequential()
        self.layers.add(nn.Conv2D(8, 3, 4, 1), gluon.contrib.nn.SyncBatchNorm(num_devices=2), nn.Activation("relu"))

    def hybrid_forward(self, F, x):
        x = self.layers(x)
        return [x, F.Pooling(x, kernel=(2, 2), stride=(2, 2))]


def built():
    gluoncv.utils.random.seed(0)
    net = gluoncv.model_zoo.SSD(None, SIZE, Features, None, [8, 16, 32], [[1, 2]] * 2, [4, 8], ["box"])
    net.initialize(mx.init.Xavier(), CONTEXTS)
    with autograd.train_mode():
        anchors = [net(nd.zeros((1, 3, SIZE, SIZE), ctx))[2] for ctx in CONTEXTS]
    net.hybridize(static_alloc=True, static_shape=True)
    return net, anchors[0].as_in_context(mx.cpu())


def losses(batch, mixed):
    (net, _), found = built(), []
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.02}, update_on_kvstore=not mixed)
    if mixed:
        amp.init()
        amp.init_trainer(trainer)
    data, classes, boxes = (gluon.utils.split_and_load(each, CONTEXTS) for each in batch)
    for _ in range(20):
        updates = trainer.optimizer.num_update
        with autograd.record():
            scores, offsets, _ = zip(*map(net, data))
            loss = gluoncv.loss.SSDMultiBoxLoss()(scores, offsets, classes, boxes)[0]
            if mixed:
                with amp.scale_loss(loss, trainer) as scaled:
                    autograd.backward(scaled)
            else:
                autograd.backward(loss)
        trainer.step(1)
        if trainer.optimizer.num_update > updates:
            found.append(sum(each.sum().asscalar() for each in loss))
        if len(found) == 5:
            break
    return found


image = nd.zeros((48, 48, 3), dtype="uint8")
image[8:40, 12:36] = 200
examples = gluon.data.SimpleDataset([(image, np.array([[12.0, 8, 36, 40, 0]]))] * 4)
examples = examples.transform(SSDDefaultTrainTransform(SIZE, SIZE, built()[1]))
(only,) = gluon.data.DataLoader(examples, 4, batchify_fn=Tuple(Stack(), Stack(), Stack()), num_workers=1)
np.savetxt("losses.txt", [losses(only, mixed) for mixed in (False, True)])
