"""The runs behind `fixtures/optimizers-v1.zip`, which this file wrote under the release with version 1 states.

Never remake it. Each run was saved after `STEPS` updates, and `expected.json` has what `STEPS` more gave.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import oarlock_mx as mx
from oarlock_jobs.spec.arguments import describe_optimizer
from oarlock_jobs.spec.described import describe
from oarlock_mx.optimizer import _states

STEPS = 5
SCHEDULES = {
    "factor": lambda: mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.3),
    "warm-up": lambda: mx.lr_scheduler.MultiFactorScheduler([8], 0.5, base_lr=0.3, warmup_steps=7),
    "cosine": lambda: mx.lr_scheduler.CosineScheduler(12, base_lr=0.5),
}


def adam(schedule):
    return mx.optimizer.Adam(lr_scheduler=SCHEDULES[schedule]())


def updated(updater, start):
    weight = mx.nd.array(start)
    for _ in range(STEPS):
        updater(0, weight * weight, weight)
    return weight.asnumpy().tolist()


def later_rates(optimizer):
    return [optimizer.lr_scheduler(update) for update in range(STEPS + 1, 2 * STEPS + 1)]


def fitted(module):
    rng = np.random.RandomState(0)
    batches = mx.io.NDArrayIter(rng.randn(4 * STEPS, 3), rng.randint(0, 2, 4 * STEPS), 4)
    module.fit(batches, num_epoch=1, optimizer_params={"learning_rate": 0.1, "momentum": 0.9})
    return module.get_params()[0]["layer_weight"].asnumpy().tolist()


def write(folder):
    from oarlock_jobs.shipping.snapshots import snapshot

    expected = {}
    for name in SCHEDULES:
        updater = mx.optimizer.get_updater(optimizer := adam(name))
        job = {"optimizer": describe_optimizer(optimizer), "schedule": describe(optimizer.lr_scheduler)}
        start = updated(updater, [1, -2])
        (folder / f"{name}.states").write_bytes(updater.get_states(dump_optimizer=True))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(optimizer))
        (folder / f"{name}.snapshot").write_bytes(_states.to_bytes(snapshot(optimizer)))
        expected[name] = {"start": start, "rates": later_rates(optimizer), "end": updated(updater, start), **job}
    layer = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="layer")
    fitted(module := mx.mod.Module(mx.sym.SoftmaxOutput(layer, name="softmax")))
    module.save_checkpoint(str(folder / "module"), 1, save_optimizer_states=True)
    expected["module"] = fitted(module)
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
