"""A program for restartable jobs, with every kind of loop and iterator. It writes each one's weights to weights.npz.

Its arguments are the names of its loops, with `--epochs N`, `--rate R` and `--contexts N`. PAUSE slows each epoch, and
with DIE_AT the program ends each loop by an exception in that epoch.
"""

import argparse
import contextlib
import os
import random
import time
import warnings

import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.gluon.contrib import estimator

import oarlock

parser = argparse.ArgumentParser()
parser.add_argument("loops", nargs="+")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--contexts", type=int, default=1)
parser.add_argument("--noise", type=float, default=0.01)
parser.add_argument("--label", default="")
parser.add_argument("--seeded", action="store_true")
args = parser.parse_args()
warnings.simplefilter("ignore")
store = mx.kv.create("dist_sync") if "DMLC_ROLE" in os.environ else None
contexts = [mx.gpu(at) for at in range(args.contexts)]
calls = 0


class CutOffError(Exception):
    pass


def seed(number):
    for generator in (mx.random, np.random, random):
        generator.seed(number + (store.rank if store else 0))


if args.seeded:
    seed(0)
x = np.random.default_rng(0 if args.seeded else None).normal(size=(22, 3)).astype("f") + (store.rank if store else 0)
y = (x[:, 0] > x[:, 1]).astype("f")


def trained(epoch):
    global calls
    calls += 1
    if str(epoch) == os.environ.get("DIE_AT"):
        raise CutOffError
    print("trained", epoch)
    time.sleep(float(os.environ.get("PAUSE", 0)))


def options():
    return {"learning_rate": args.rate, "lr_scheduler": mx.lr_scheduler.FactorScheduler(4, 0.8)}


class OwnIter(mx.io.DataIter):
    def __init__(self):
        super().__init__(4)
        self.provide_data, self.provide_label = [("data", (4, 3))], [("softmax_label", (4,))]
        self.rows, self.generator = list(range(20)), np.random.RandomState(1)
        self.reset()

    def reset(self):
        random.shuffle(self.rows)
        self._batches = (self.rows[at : at + 4] for at in range(0, 20, 4))

    def next(self):
        rows = next(self._batches)
        noise = self.generator.normal(0, args.noise, (4, 3)) + np.random.normal(0, 0.01) + calls / 100
        return mx.io.DataBatch([mx.nd.array(x[rows] + noise)], [mx.nd.array(y[rows])], 0)


def symbol():
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="first")
    hidden = mx.sym.Dropout(mx.sym.BatchNorm(hidden, name="norm"), p=0.2)
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=2, name="last"), name="softmax")


def fit(data, module=None, optimizer="adam", **more):
    module = module or mx.mod.Module(symbol(), context=contexts)
    more |= {"kvstore": store or "local", "optimizer": optimizer, "optimizer_params": options()}
    module.fit(data, num_epoch=args.epochs, epoch_end_callback=lambda epoch, *_: trained(epoch), **more)
    return [array for arrays in module.get_params() for array in arrays.values()]


def arrays():
    return mx.io.NDArrayIter(x, y, 4, shuffle=True, last_batch_handle="roll_over")


def twice():
    module, data = mx.mod.Module(symbol(), context=contexts), arrays()
    return [array.copy() for array in fit(data, module, eval_data=arrays())] + fit(data, module)


def records():
    with contextlib.closing(mx.recordio.MXRecordIO(path := f"images-{store.rank if store else 0}.rec", "w")) as file:
        for at in range(10):
            file.write(mx.recordio.pack_img((0, at % 2, at, 0), np.full((3, 3, 3), at * 9, "u1"), img_fmt=".png"))
    return fit(
        mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 2, 2), batch_size=4, shuffle=True, rand_crop=True)
    )


def gluons(**loading):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4), gluon.nn.BatchNorm(), gluon.nn.Dropout(0.2), gluon.nn.Dense(2))
    net.initialize(ctx=contexts)
    trainer = gluon.Trainer(net.collect_params(), "adam", options(), kvstore=store or "device")
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(x, y), 4, shuffle=True, last_batch="rollover", **loading)
    return net, trainer, loader, gluon.loss.SoftmaxCrossEntropyLoss()


class Handler(estimator.EpochEnd):
    epoch = 0

    def epoch_end(self, *_):
        trained(self.epoch)
        self.epoch += 1


def estimated():
    net, trainer, loader, loss = gluons(num_workers=1)
    net.hybridize()
    estimator.Estimator(net, loss, trainer=trainer, context=contexts).fit(loader, loader, args.epochs, [Handler()])
    net.export("net")
    return [copy for parameter in net.collect_params().values() for copy in parameter.list_data()]


def own_loop():
    net, trainer, loader, loss = gluons()
    mx.contrib.amp.init()
    mx.contrib.amp.init_trainer(trainer)
    trainer._amp_loss_scaler._scale_seq_len = 3
    notes = {"total": 0}
    for epoch in oarlock.epochs(args.epochs, net, trainer, loader, notes):
        for batch in loader:
            parts = zip(*(gluon.utils.split_and_load(part, contexts) for part in batch))
            with mx.autograd.record():
                losses = [loss(net(rows), labels) for rows, labels in parts]
                with mx.contrib.amp.scale_loss(losses, trainer) as scaled:
                    mx.autograd.backward(scaled)
            trainer.step(4)
        notes["total"] += losses[0].sum().asscalar()
        trained(epoch)
    weights = [copy for parameter in net.collect_params().values() for copy in parameter.list_data()]
    return [*weights, mx.nd.array([notes["total"], trainer._amp_loss_scaler.loss_scale])]


LOOPS = {
    "arrays": lambda: fit(arrays()),
    "twice": twice,
    "own_iterator": lambda: fit(OwnIter(), optimizer="nag"),
    "prefetched": lambda: fit(mx.io.PrefetchingIter(mx.io.ResizeIter(arrays(), 3, reset_internal=False))),
    "records": records,
    "buckets": lambda: fit(
        arrays(), mx.mod.BucketingModule(lambda _: (symbol(), ["data"], ["softmax_label"]), 1, context=contexts)
    ),
    "executors": lambda: fit(
        arrays(), mx.mod.Module(symbol(), context=contexts, work_load_list=[1, 3][: args.contexts])
    ),
    "estimator": estimated,
    "own_loop": own_loop,
}
results = {}
for number, name in enumerate(args.loops):
    # A loop that is cut off leaves the streams elsewhere, and the next must not depend on that.
    if len(args.loops) > 1:
        seed(number)
        calls = 0
    with contextlib.suppress(CutOffError):
        weights = [array.asnumpy().ravel() for array in LOOPS[name]()]
        draws = [mx.nd.random.uniform().asscalar(), np.random.rand(), random.random()]
        results[name] = np.concatenate([*weights, draws])
np.savez(f"weights-{store.rank if store else 0}.npz", **results)
