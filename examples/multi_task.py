"""Train one network to tell a drawn figure's shape, colour and size, with a metric for each head.

python examples/multi_task.py [--workers N]
"""

import argparse
import math
from pathlib import Path

import numpy as np

import oarlock
import oarlock_mx as mx

BATCH_SIZE = 64
SIDE = 32
SHAPES = ("disc", "square", "diamond", "cross", "ring")
COLOURS = np.array([[1, 0.2, 0.2], [0.2, 1, 0.2], [0.3, 0.3, 1], [1, 1, 0.2]])
RADII = 5, 11
UNLABELLED = -1


def figures(count: int, seed: int) -> dict[str, np.ndarray]:
    """Noisy pictures of one figure each, and their labels, by input name."""
    rng = np.random.default_rng(seed)
    shape, colour = rng.integers(len(SHAPES), size=count), rng.integers(len(COLOURS), size=count)
    radius = rng.uniform(*RADII, (count, 1, 1))
    x, y = (np.abs(axis - rng.uniform(radius, SIDE - 1 - radius)) / radius for axis in np.mgrid[:SIDE, :SIDE])
    distance, square = np.hypot(x, y), np.maximum(x, y) < 1
    masks = distance < 1, square, x + y < 1, square & (np.minimum(x, y) < 0.3), np.abs(distance - 0.8) < 0.2
    pictures = np.choose(shape[:, None, None], masks)[:, None] * COLOURS[colour, :, None, None]
    pictures += rng.normal(0.2, 0.3, pictures.shape)
    data = (pictures.clip(0, 1) * 255).astype(np.uint8)
    return {"data": data, "shape_label": shape, "colour_label": colour, "radius_label": radius[:, 0]}


def network() -> mx.sym.Symbol:
    trunk = mx.sym.Variable("data") / 255
    for filters in (16, 32, 64):
        trunk = mx.sym.Convolution(trunk, kernel=(3, 3), pad=(1, 1), num_filter=filters, no_bias=True)
        trunk = mx.sym.Activation(mx.sym.BatchNorm(trunk, fix_gamma=False), act_type="relu")
        trunk = mx.sym.Pooling(trunk, kernel=(2, 2), stride=(2, 2), pool_type="max")
    trunk = mx.sym.FullyConnected(trunk, num_hidden=128, no_bias=True)
    trunk = mx.sym.Activation(mx.sym.BatchNorm(trunk, fix_gamma=False), act_type="relu")
    shape, colour, radius = (mx.sym.FullyConnected(trunk, num_hidden=width) for width in (len(SHAPES), len(COLOURS), 1))
    return mx.sym.Group(
        [
            mx.sym.SoftmaxOutput(shape, name="shape"),
            mx.sym.SoftmaxOutput(colour, use_ignore=True, ignore_label=UNLABELLED, name="colour"),
            # grad_scale weighs a task against the others.
            mx.sym.LinearRegressionOutput(radius + sum(RADII) / 2, grad_scale=0.2, name="radius"),
        ]
    )


class KnownAccuracy(mx.metric.Accuracy):
    """Over the rows that have a label for this task."""

    def update(self, labels: list[mx.nd.NDArray], preds: list[mx.nd.NDArray]) -> None:
        truth, scores = labels[0].asnumpy(), preds[0].asnumpy()
        self.sum_metric += (scores.argmax(axis=1) == truth).sum()
        self.num_inst += (truth != UNLABELLED).sum()


def of_head(metric: type[mx.metric.EvalMetric], head: str, measure: str) -> mx.metric.EvalMetric:
    return metric(name=f"{head}_{measure}", output_names=[f"{head}_output"], label_names=[f"{head}_label"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train one network on three tasks.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--pictures", type=int, default=6400)
    parser.add_argument("--output", type=Path, default=Path("multi-task-model"))
    args = parser.parse_args()

    train, test = figures(args.pictures, seed=0), figures(args.pictures // 4, seed=1)
    # Real data seldom has every label. These pictures teach the other two heads only.
    train["colour_label"][::2] = UNLABELLED
    schedule = mx.lr_scheduler.CosineScheduler(args.epochs * math.ceil(args.pictures / BATCH_SIZE), base_lr=0.003)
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
            metrics=[
                of_head(mx.metric.Accuracy, "shape", "accuracy"),
                of_head(KnownAccuracy, "colour", "accuracy"),
                of_head(mx.metric.MAE, "radius", "error"),
            ],
        )
        for name, value in job.wait().metrics["validation"].items():
            print(f"{name}: {value:.4f}")
        job.download(args.output)


if __name__ == "__main__":
    main()
