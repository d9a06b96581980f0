"""How cost grows with a graph's depth, a data set's rows and a model's parameters."""

import statistics
import time

import frame
import networks
import numpy as np
from frame import row

SHAPES = {"ResNet-20": (2, 3, 32, 32), "ResNet-50": (2, 3, 64, 64), "ResNet-152": (2, 3, 64, 64)}


def resnet(mx, title):
    if title == "ResNet-20":
        return networks.resnet20(mx)
    body = mx.gluon.model_zoo.vision.get_resnet(1, int(title.partition("-")[2]))
    return mx.sym.SoftmaxOutput(body(mx.sym.Variable("data")), name="softmax")


def binds(package):
    """A bind counts with all that its first step takes beyond a later one, since either side puts work off."""
    mx = __import__(package)

    def seconds(work):
        began = time.perf_counter()
        result = work()
        mx.nd.waitall()
        return time.perf_counter() - began, result

    def bind(title):
        symbol, rng = resnet(mx, title), np.random.default_rng(0)
        requests = {name: "write" for name in symbol.list_arguments() if name not in ("data", "softmax_label")}
        binding, executor = seconds(lambda: symbol.simple_bind(mx.cpu(), grad_req=requests, data=SHAPES[title]))
        for name, array in executor.arg_dict.items():
            is_drawn = name == "data" or name.endswith("weight")
            scale = np.prod(array.shape[1:]) ** -0.5
            array[:] = rng.standard_normal(array.shape, "float32") * scale if is_drawn else 0.25 * ("gamma" in name)
        mx.nd.waitall()
        first, later = (seconds(lambda: (executor.forward(is_train=True), executor.backward()))[0] for _ in range(2))
        return {
            "ms": 1000 * (binding + first - later),
            "nodes": len(symbol.get_internals()) - len(symbol.list_inputs()),
            "outputs": executor.outputs[0].asnumpy().tolist(),
        }

    # The first round loads the kernels.
    return {title: [bind(title) for _ in range(4)][1:] for title in SHAPES}


def depth():
    ours, theirs = frame.run_side("Oarlock", binds, "oarlock_mx"), frame.run_side("MXNet", binds, "mxnet")
    for title in SHAPES:
        own, other = (np.array(side[title][0]["outputs"]) for side in (ours, theirs))
        frame.require_agreement(title, "MXNet", np.abs(own - other).max() / np.ptp(own), 0.05)
        own, other = (statistics.median(run["ms"] for run in side[title]) for side in (ours, theirs))
        yield row(f"Bind {title}, {ours[title][0]['nodes']} operators", "ms", own, {"MXNet": other})


def job_size():
    import jobs
    import oarlock_mx as mx

    def train(rows, width, epochs):
        net = mx.sym.Variable("data")
        for _ in range(2):
            net = mx.sym.relu(mx.sym.FullyConnected(net, num_hidden=width))
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")
        data = np.random.default_rng(0).standard_normal((rows, 784), "float32"), np.arange(rows) % 10
        time.sleep(jobs.IDLE_SECONDS)
        began = time.perf_counter()
        job = client.submit(net, train=data, batch_size=128, epochs=epochs, workers=2, metrics=["ce"])
        seconds = jobs.epochs_of(job)["seconds"]
        parameters = sum(np.prod(shape) for shape in net.infer_shape(data=(1, 784))[0][1:-1])
        step = 1000 * statistics.median(seconds[1:]) * 128 / rows
        return parameters, step, time.perf_counter() - began - sum(seconds)

    with jobs.oarlock.local(workers=2, device="cpu") as client:
        for rows, width, epochs in ((3_840, 1024, 4), (38_400, 1024, 2), (3_840, 3936, 2)):
            parameters, step, rest = train(rows, width, epochs)
            work = f"MLP of {parameters / 1e6:.1f} M parameters, {rows:,} rows, two workers"
            yield row(f"{work}: a step", "ms", step)
            yield row(f"{work}: upload, start and result", "s", rest)


if __name__ == "__main__":
    frame.main(__doc__, {"depth": depth, "size": job_size})
