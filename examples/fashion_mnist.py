"""Train a small CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).

sudo apt-get install dataset-fashion-mnist
python examples/fashion_mnist.py [--data FOLDER] [--workers N]
"""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np

import oarlock
import oarlock_mx as mx

BATCH_SIZE = 128


def read_idx(folder: Path, name: str) -> np.ndarray:
    """One of the data set's four files, gzipped or not."""
    plain, packed = folder / name, folder / f"{name}.gz"
    if not plain.is_file() and not packed.is_file():
        raise SystemExit(f"{packed} is missing. Install Debian's dataset-fashion-mnist, or pass --data FOLDER.")
    data = plain.read_bytes() if plain.is_file() else gzip.decompress(packed.read_bytes())
    rank = data[3]
    return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(np.frombuffer(data, ">u4", rank, offset=4))


def read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images stay uint8, a quarter of the upload. Workers convert each batch."""
    return read_idx(folder, f"{part}-images-idx3-ubyte")[:, None], read_idx(folder, f"{part}-labels-idx1-ubyte")


def network() -> mx.sym.Symbol:
    net = mx.sym.Variable("data") / 255
    for filters in (32, 64):
        net = mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=filters, no_bias=True)
        net = mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False), act_type="relu")
        net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.Activation(mx.sym.FullyConnected(net, num_hidden=128), act_type="relu")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small CNN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--output", type=Path, default=Path("fashion-model"))
    args = parser.parse_args()

    train, test = read_part(args.data, "train"), read_part(args.data, "t10k")
    schedule = mx.lr_scheduler.CosineScheduler(args.epochs * math.ceil(len(train[0]) / BATCH_SIZE), base_lr=0.001)
    with oarlock.local(workers=args.workers) as client:
        job = client.submit(
            network(),
            train=train,
            validation=test,
            batch_size=BATCH_SIZE,
            epochs=args.epochs,
            optimizer="adam",
            optimizer_params={"lr_scheduler": schedule},
            initializer=mx.init.Xavier(),
            metrics=["accuracy"],
        )
        print(f"Test accuracy: {job.wait().metrics['validation']['accuracy']:.4f}")
        job.download(args.output)


if __name__ == "__main__":
    main()
