"""What the client's host runs: `train.py` with `workers`, `submit`, `status ID`, `result ID` or `alone`."""

import json
import sys

import gain  # noqa: F401
import numpy as np

import oarlock
import oarlock_mx as mx
from oarlock_proto.v1.training_pb2 import GetClusterRequest


def submit(client, **settings):
    data = np.random.default_rng(0).normal(size=(320, 600)).astype("float32")
    net = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=64, name="first"))
    net = mx.sym.FullyConnected(mx.sym.Custom(net, op_type="noisy_gain"), num_hidden=3, name="scores")
    return client.submit(
        mx.sym.SoftmaxOutput(net, name="softmax"),
        train=(data, data[:, :3].argmax(axis=1)),
        batch_size=16,
        epochs=4,
        shards=2,
        optimizer_params={"learning_rate": 0.01, "momentum": 0.9},
        **settings,
    )


def result(job):
    params = job.wait(timeout=180, progress=False).params
    changes = [event for event in job.events(follow=False) if isinstance(event, oarlock.StateChange)]
    return {
        "params": {name: value.tolist() for name, value in params.items()},
        "story": [f"{change.state}: {change.detail}" for change in changes],
        "log": [line.text for line in job.logs()],
    }


def status(job):
    now = job.status()
    return {"state": now.state, "workers": now.running_workers, "checkpoint": now.checkpoint_step}


def answer(command, job_id=None):
    if command == "alone":
        with oarlock.local(workers=1, device="cpu") as client:
            return result(submit(client, workers=1))
    with oarlock.connect() as client:
        if command == "workers":
            return client._connection.call("GetCluster", GetClusterRequest()).workers
        if command == "submit":
            return submit(client, workers=2, min_workers=1, checkpoint_every=5).id
        return {"status": status, "result": result}[command](client.job(job_id))


if __name__ == "__main__":
    print(json.dumps(answer(*sys.argv[1:])))
