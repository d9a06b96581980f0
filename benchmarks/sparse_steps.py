"""A training step on a table of 10 million rows, of which it touches a few thousand. It is part of `make bench`."""

import importlib
import statistics
import time

import frame
import numpy as np

ROWS, WIDTH, BATCH, FIELDS, STEPS = 10_000_000, 16, 1024, 4, 100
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


def symbol(mx):
    vectors = mx.sym.Embedding(mx.sym.var("data"), input_dim=ROWS, output_dim=WIDTH, sparse_grad=True)
    return mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(vectors, num_hidden=1), name="softmax")


def module_step(mx):
    module = mx.mod.Module(symbol(mx))
    module.bind([("data", (BATCH, FIELDS))], [("softmax_label", (BATCH,))])
    module.init_params(mx.init.Constant(0.1))
    module.init_optimizer(optimizer_params=UPDATE)

    def step(ids, labels):
        module.forward_backward(mx.io.DataBatch([ids], [labels]))
        module.update()
        return module.get_outputs()[0]

    return step


def data():
    rng = np.random.default_rng(0)
    return rng.integers(ROWS, size=(STEPS * BATCH, FIELDS)).astype("f"), rng.random(STEPS * BATCH, "f")


def measure(package, api):
    """In the process of one side: the milliseconds of a step in a second epoch, and that epoch's squared error."""
    mx = importlib.import_module(package)
    step, times, errors = (gluon_step if api == "Gluon" else module_step)(mx), [], []
    for ids, labels in 2 * [*zip(*(np.split(values, STEPS) for values in data()))]:
        batch = mx.nd.array(ids), mx.nd.array(labels)
        mx.nd.waitall()
        start = time.perf_counter()
        outputs = step(*batch)
        mx.nd.waitall()
        times.append(1000 * (time.perf_counter() - start))
        errors.append(np.square(outputs.asnumpy()[:, 0] - labels).mean())
    return statistics.median(times[STEPS:]), float(np.mean(errors[STEPS:]))


def measure_job():
    """The same, from the whole epoch's time, which includes reading and the metric."""
    # MXNet's side imports this file too.
    import oarlock
    import oarlock_mx as mx

    settings = {"batch_size": BATCH, "epochs": 2, "shuffle": False, "optimizer_params": UPDATE, "metrics": ["mse"]}
    with oarlock.local(workers=1, device="cpu") as client:
        job = client.submit(symbol(mx), train=data(), initializer=mx.init.Constant(0.1), **settings)
        *_, epoch = (event for event in job.events() if isinstance(event, oarlock.EpochResult))
    return 1000 * epoch.seconds / STEPS, epoch.metrics["train"]["mse"]


def table():
    for api in ("Gluon", "Module", "a model job"):
        work = f"An embedding of {ROWS:,} rows with a sparse gradient, {api}"
        own, error = measure_job() if api == "a model job" else frame.run_side("Oarlock", measure, "oarlock_mx", api)
        theirs, expected = frame.run_side("MXNet", measure, "mxnet", api)
        frame.require_agreement(work, "MXNet", abs(error / expected - 1), 1e-4)
        yield frame.row(work, "ms", own, {"MXNet": theirs}, "no slower than MXNet's", own <= theirs)


if __name__ == "__main__":
    frame.main(__doc__, {"table": table})
