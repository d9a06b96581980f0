"""A training step on a table of 10 million rows, of which it touches a few thousand. It is part of `make bench`."""

import importlib
import statistics
import time

import frame
import numpy as np

ROWS, WIDTH, BATCH, FIELDS, STEPS = 10_000_000, 16, 1024, 4, 30
UPDATE = {"learning_rate": 0.1, "momentum": 0.9, "wd": 1e-4}


def gluon_step(mx):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Embedding(ROWS, WIDTH, sparse_grad=True), mx.gluon.nn.Dense(1))
    net.initialize(mx.init.Constant(0.1))
    net.hybridize()
    trainer, criterion = mx.gluon.Trainer(net.collect_params(), "sgd", UPDATE), mx.gluon.loss.L2Loss()

    def step(ids, labels):
        with mx.autograd.record():
            outputs = net(ids)
            loss = criterion(outputs, labels)
        loss.backward()
        trainer.step(BATCH)
        return outputs

    return step


def module_step(mx):
    vectors = mx.sym.Embedding(mx.sym.var("data"), input_dim=ROWS, output_dim=WIDTH, sparse_grad=True)
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(vectors, num_hidden=1), name="softmax"))
    module.bind([("data", (BATCH, FIELDS))], [("softmax_label", (BATCH,))])
    module.init_params(mx.init.Constant(0.1))
    module.init_optimizer(optimizer_params=UPDATE)

    def step(ids, labels):
        module.forward_backward(mx.io.DataBatch([ids], [labels]))
        module.update()
        return module.get_outputs()[0]

    return step


def measure(package, api):
    """In the process of one side: the milliseconds of a step, and the last one's outputs."""
    mx, rng = importlib.import_module(package), np.random.default_rng(0)
    step, times = (gluon_step if api == "Gluon" else module_step)(mx), []
    for _ in range(STEPS):
        batch = mx.nd.array(rng.integers(ROWS, size=(BATCH, FIELDS))), mx.nd.array(rng.random(BATCH))
        mx.nd.waitall()
        start = time.perf_counter()
        outputs = step(*batch)
        mx.nd.waitall()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), outputs.asnumpy().tolist()


def table():
    for api in ("Gluon", "Module"):
        work = f"A step on an embedding of {ROWS:,} rows with a sparse gradient, {api}, one thread"
        own, outputs = frame.run_side("Oarlock", measure, "oarlock_mx", api)
        theirs, expected = frame.run_side("MXNet", measure, "mxnet", api)
        frame.require_agreement(work, "MXNet", np.abs(np.subtract(outputs, expected)).max(), 1e-3)
        yield frame.row(work, "ms", own, {"MXNet": theirs}, "no slower than MXNet's", own <= theirs)


if __name__ == "__main__":
    frame.main(__doc__, {"table": table})
