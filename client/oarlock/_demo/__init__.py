"""`oarlock demo`: a small CNN with a focal-loss custom operator, trained on the UCI digits."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import oarlock
import oarlock_mx as mx
from oarlock._demo import focal_loss  # noqa: F401 (registers the operator)
from oarlock._download import new_folder
from oarlock_engine.support.threads import usable_cores

EPOCHS = 15
BATCH_SIZE = 64


def digits() -> tuple[Any, Any]:
    """Four images in five to train on, and the rest held out."""
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.float32, delimiter=",")
    images, labels = table[:, :-1].reshape(-1, 1, 8, 8) / 16, table[:, -1]
    held_out = np.arange(len(table)) % 5 == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def network() -> Any:
    net = mx.sym.Variable("data")
    for number, filters in enumerate((32, 64), 1):
        net = mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=filters, no_bias=True, name=f"conv{number}")
        net = mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False, name=f"norm{number}"), act_type="relu")
    net = mx.sym.Dropout(mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max"), p=0.3)
    scores = mx.sym.FullyConnected(net, num_hidden=10, name="scores")
    return mx.sym.Custom(scores, op_type="digits_focal_loss", gamma=2, name="focal")


def rehearse(workers: int) -> None:
    """One step of a worker's share on the CPU, which leaves its kernels in the cache."""
    rows, ((images, labels), _) = BATCH_SIZE // workers, digits()
    batch = mx.io.NDArrayIter(images[:rows], labels[:rows], rows, label_name="focal_label")
    mx.mod.Module(network(), label_names=["focal_label"]).fit(batch, num_epoch=1, optimizer="adam")


@contextlib.contextmanager
def _compiling_meanwhile(workers: int) -> Iterator[None]:
    """On a new machine, kernels are then compiled while the cluster starts. The workers join in once they are up."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import rehearse; rehearse({workers})"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OMP_NUM_THREADS": str(max(usable_cores() // 2, 1))},
    )
    try:
        yield
    finally:
        process.kill()
        process.wait(10)


def run_demo(workers: int, device: str, output: Path) -> None:
    output = new_folder(output)
    output.mkdir(parents=True, exist_ok=True)
    train, held_out = digits()
    steps = EPOCHS * -(-len(train[0]) // BATCH_SIZE)
    click.echo(f"Training on {len(train[0])} handwritten digits (UCI; Alpaydin and Kaynak). Starting a local cluster.")
    compiling = contextlib.nullcontext() if device == "gpu" else _compiling_meanwhile(workers)
    with compiling, oarlock.local(workers, device) as client:
        job = client.submit(
            network(),
            train=train,
            validation=held_out,
            batch_size=BATCH_SIZE,
            epochs=EPOCHS,
            optimizer="adam",
            optimizer_params={"lr_scheduler": mx.lr_scheduler.CosineScheduler(steps, base_lr=0.003)},
            initializer=mx.init.Xavier(),
            metrics=["accuracy"],
            name="demo",
        )
        accuracy = job.wait().metrics["validation"]["accuracy"]
        files = [path for path in job.download(output) if path.parent == output]
    click.echo(f"Accuracy on {len(held_out[0])} held-out digits: {accuracy:.1%}")
    click.echo(f"Saved {' and '.join(map(str, files))}")
