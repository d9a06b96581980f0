"""One core's training step in Oarlock and in MXNet, in turn: `make bench`.

A step takes a host batch through forward, backward and an SGD update with momentum. Each side runs in its own process,
pinned to the same core, and they must agree on their outputs after the warm-up steps.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import networks
import numpy as np

OPTIMIZER = {"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4}
WARM_UP_STEPS = 2
SECONDS_PER_ROUND = 2.0


def problem(mx, name):
    """The same symbol, weights and batch for both sides."""
    build, shape = networks.WORK[name]
    symbol, rng = build(mx), np.random.RandomState(0)
    batch = {
        "data": rng.randn(*shape).astype("float32"),
        "softmax_label": rng.randint(0, 10, shape[0]).astype("float32"),
    }
    argument_shapes, _, aux_shapes = symbol.infer_shape(data=shape)
    values = {}
    for key, size in zip(symbol.list_arguments() + symbol.list_auxiliary_states(), argument_shapes + aux_shapes):
        if key.endswith("weight"):
            values[key] = (rng.randn(*size) / np.sqrt(np.prod(size[1:]))).astype("float32")
        elif key not in batch:
            values[key] = np.full(size, key.endswith(("gamma", "var")), "float32")
    return symbol, values, batch


def oarlock_step(name):
    import oarlock_mx as mx
    from oarlock_engine.devices import HOST
    from oarlock_engine.exchange import SoloExchange
    from oarlock_engine.flat import FlatLayout
    from oarlock_engine.group import ExecutorGroup, ShardBatch
    from oarlock_engine.planning.planner import Planner
    from oarlock_engine.randomness import RandomStream
    from oarlock_engine.replica import Replica
    from oarlock_engine.updates import best_update
    from oarlock_mx._updating import WeightUpdater

    symbol, values, batch = problem(mx, name)
    names = [key for key in symbol.list_arguments() if key in values]
    layout = FlatLayout({key: values[key].shape for key in names}, np.dtype("float32"))
    exchange = SoloExchange(HOST, layout)
    replica = Replica(HOST, [0], values, symbol.list_auxiliary_states(), layout, exchange)
    group = ExecutorGroup(Planner(symbol._graph, HOST, {}), replica)
    optimizer = mx.optimizer.SGD(
        rescale_grad=1 / len(batch["data"]), param_idx2name=dict(enumerate(names)), **OPTIMIZER
    )
    updater = WeightUpdater(optimizer, best_update(HOST, layout, replica.weights))

    def step():
        outputs = group.forward_backward([ShardBatch(0, batch, RandomStream(0))], [0])
        updater.update(exchange.pull()[0])
        return outputs[0][0]()

    return step


def mxnet_step(name):
    import mxnet as mx

    symbol, values, batch = problem(mx, name)
    module = mx.mod.Module(symbol, context=mx.cpu())
    module.bind([("data", batch["data"].shape)], [("softmax_label", batch["softmax_label"].shape)])
    arrays = {key: mx.nd.array(value) for key, value in values.items()}
    module.set_params(arrays, arrays, allow_extra=True)
    module.init_optimizer(optimizer="sgd", optimizer_params=OPTIMIZER)
    loaded = mx.io.DataBatch([mx.nd.array(batch["data"])], [mx.nd.array(batch["softmax_label"])])

    def step():
        module.forward_backward(loaded)
        module.update()
        mx.nd.waitall()
        return module.get_outputs()[0].asnumpy()

    return step


def measure(side, name):
    step = {"oarlock": oarlock_step, "mxnet": mxnet_step}[side](name)
    outputs = [step() for _ in range(WARM_UP_STEPS)][-1]
    times = []
    while sum(times) < SECONDS_PER_ROUND or len(times) < 3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"times": times, "outputs": outputs.tolist()}))


def run_side(python, side, name):
    core = min(os.sched_getaffinity(0))
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MXNET_SUBGRAPH_VERBOSE": "0"}
    done = subprocess.run(
        [python, __file__, "--side", side, name],
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
        timeout=600,
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
    )
    return json.loads(done.stdout)


def compare(names, mxnet_python, rounds):
    print("| network | batch | Oarlock (ms) | MXNet (ms) | Oarlock's speed |\n|---|---|---|---|---|")
    for name in names:
        times = {"oarlock": [], "mxnet": []}
        for _ in range(rounds):
            ours, theirs = run_side(sys.executable, "oarlock", name), run_side(mxnet_python, "mxnet", name)
            np.testing.assert_allclose(ours["outputs"], theirs["outputs"], atol=2e-3, err_msg=f"{name}: they disagree")
            times["oarlock"] += ours["times"]
            times["mxnet"] += theirs["times"]
        own, other = (1000 * statistics.median(times[side]) for side in ("oarlock", "mxnet"))
        print(f"| {name} | {networks.WORK[name][1][0]} | {own:.1f} | {other:.1f} | {other / own:.2f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["mlp", "lenet", "resnet20"], help=", ".join(networks.WORK))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mxnet-python", default=Path(__file__).parents[1] / ".venv-oracle/bin/python")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        measure(args.side, args.networks[0])
    else:
        compare(args.networks, args.mxnet_python, args.rounds)
