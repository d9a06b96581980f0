"""Train a single-shot detector with a focal loss written in Python, on scenes of shapes that are drawn as it goes.

python examples/focal_detector.py [--workers N] [--epochs N]
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import oarlock
import oarlock_mx as mx

SIZE, MOST_OBJECTS, BATCH_SIZE = 64, 4, 32
SHAPES = {
    "disc": lambda x, y: x * x + y * y <= 1,
    "ring": lambda x, y: abs(x * x + y * y - 0.65) <= 0.35,
    "block": lambda x, y: np.maximum(abs(x), abs(y)) <= 1,
    "triangle": lambda x, y: (y <= 1) & (2 * abs(x) <= y + 1),
}
RATIOS = (1, 1.6, 0.6)


class Scenes:
    """A data source. Shapes have any colour and may partly hide each other, on a noisy slope of colour."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed

    def __len__(self) -> int:
        return self.count

    def read(self, indices: Sequence[int], rng: object = None) -> dict[str, np.ndarray]:
        images, labels = zip(*(self._draw(np.random.default_rng([self.seed, index])) for index in indices))
        return {"data": np.stack(images), "label": np.stack(labels)}

    def _draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = (np.arange(SIZE, dtype=np.float32) + 0.5) / SIZE
        y = x[:, None]
        level, across, down = rng.uniform(-0.2, 0.2, (3, 3, 1, 1)).astype(np.float32)
        image, label = level + across * x + down * y, np.full((MOST_OBJECTS, 5), -1, np.float32)
        for row in label[: rng.integers(1, MOST_OBJECTS + 1)]:
            kind, half = rng.integers(len(SHAPES)), rng.uniform(0.09, 0.2) * rng.uniform(0.8, 1.2, 2)
            centre = rng.uniform(half, 1 - half)
            inside = list(SHAPES.values())[kind]((x - centre[0]) / half[0], (y - centre[1]) / half[1])
            image[:, inside] = rng.uniform(0.3, 1, (3, 1)) * rng.choice([-1, 1], (3, 1))
            row[:] = kind, *(centre - half), *(centre + half)
        return image + 0.1 * rng.standard_normal(image.shape, np.float32), label


def focal_terms(scores: Any, target: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Each anchor's log-probability of its target, the gradient of that, and its weight in its image's loss."""
    scores = scores - scores.max(axis=1, keepdims=True)
    logs = scores - xp.log(xp.exp(scores).sum(axis=1, keepdims=True))
    is_target = target[:, None] == xp.arange(scores.shape[1])[:, None]
    weight = (target >= 0) / xp.maximum((target > 0).sum(axis=1, keepdims=True, dtype=scores.dtype), 1)
    return (logs * is_target).sum(axis=1), is_target - xp.exp(logs), weight


@oarlock.custom_op
def focal_loss(scores: Any, target: Any, *, gamma: float = 2.0, xp: Any) -> Any:
    """Each image's sum of -(1 - p)^gamma log p, for scores of (images, classes, anchors). Easy anchors fade out."""
    log_p, _, weight = focal_terms(scores, target, xp)
    return (-weight * (1 - xp.exp(log_p)) ** gamma * log_p).sum(axis=1)


@focal_loss.backward
def focal_loss(scores: Any, target: Any, *, gamma: float, xp: Any) -> Any:
    log_p, slope, weight = focal_terms(scores, target, xp)
    p = xp.exp(log_p)
    factor = weight * (1 - p) ** (gamma - 1) * (gamma * p * log_p - (1 - p))
    return factor[:, None] * slope, None


def layer(net: mx.sym.Symbol, filters: int, stride: int = 1) -> mx.sym.Symbol:
    net = mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), stride=(stride, stride), num_filter=filters, no_bias=True)
    return mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False), act_type="relu")


def networks() -> tuple[mx.sym.Symbol, mx.sym.Symbol]:
    """The losses to train on, and the detector that shares their weights."""
    net = layer(layer(layer(mx.sym.Variable("data"), 16, 2), 32, 2), 32)
    fine = layer(layer(layer(net, 64, 2), 64), 64)
    levels = [(fine, (0.2, 0.29)), (layer(fine, 64, 2), (0.38, 0.46))]

    def head(values: int) -> mx.sym.Symbol:
        """(images, anchors, values), in the order of the anchors."""
        maps = [
            mx.sym.Convolution(features, kernel=(3, 3), pad=(1, 1), num_filter=(len(sizes) + len(RATIOS) - 1) * values)
            for features, sizes in levels
        ]
        return mx.sym.concat(*(each.transpose((0, 2, 3, 1)).reshape((0, -1, values)) for each in maps), dim=1)

    anchors = mx.sym.concat(*(mx.sym.contrib.MultiBoxPrior(each, sizes, RATIOS) for each, sizes in levels), dim=1)
    scores, offsets = head(len(SHAPES) + 1).transpose((0, 2, 1)), head(4).flatten()
    # No negatives are mined: the focal loss is there to cope with all of them.
    wanted, mask, classes = mx.sym.contrib.MultiBoxTarget(anchors, mx.sym.Variable("label"), scores)
    box_loss = mx.sym.smooth_l1((offsets - wanted) * mask, scalar=3).sum(axis=1) / mx.sym.maximum(mask.sum(axis=1), 1)
    losses = mx.sym.Group([focal_loss(scores, classes, name="focal"), mx.sym.MakeLoss(box_loss, name="box")])
    return losses, mx.sym.contrib.MultiBoxDetection(scores.softmax(axis=1), offsets, anchors, nms_topk=100)


def detect(detector: mx.sym.Symbol, params: dict[str, np.ndarray], images: np.ndarray) -> np.ndarray:
    module = mx.mod.Module(detector, label_names=None)
    batches = mx.io.NDArrayIter(images, batch_size=min(BATCH_SIZE, len(images)))
    module.bind(batches.provide_data, for_training=False)
    states = detector.list_auxiliary_states()
    module.set_params(
        {name: mx.nd.array(values) for name, values in params.items() if name not in states},
        {name: mx.nd.array(params[name]) for name in states},
    )
    return module.predict(batches).asnumpy()


def average_precision(detections: np.ndarray, labels: np.ndarray, kind: int, least_overlap: float) -> float:
    """PASCAL VOC's, over all points. A detection is right if it is the first to find the object nearest to it."""
    scores, right = [], []
    for found, objects in zip(detections, labels):
        found, objects = found[found[:, 0] == kind], objects[objects[:, 0] == kind]
        hits = np.zeros(len(found), bool)
        if len(found) and len(objects):
            overlaps = mx.nd.contrib.box_iou(mx.nd.array(found[:, 2:]), mx.nd.array(objects[:, 1:])).asnumpy()
            close = np.flatnonzero(overlaps.max(axis=1) >= least_overlap)
            hits[close[np.unique(overlaps[close].argmax(axis=1), return_index=True)[1]]] = True
        scores.append(found[:, 1])
        right.append(hits)
    ranked = np.concatenate(right)[np.argsort(-np.concatenate(scores), kind="stable")]
    precision = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[ranked].sum() / max((labels[..., 0] == kind).sum(), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small detector with a focal loss on generated scenes.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--scenes", type=int, default=8000, help="to train on; an eighth as many are held out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("detector-model"))
    args = parser.parse_args()

    losses, detector = networks()
    schedule = mx.lr_scheduler.CosineScheduler(args.epochs * math.ceil(args.scenes / BATCH_SIZE), base_lr=0.004)
    with oarlock.local(workers=args.workers) as client:
        job = client.submit(
            losses,
            train=Scenes(args.scenes, seed=0),
            batch_size=BATCH_SIZE,
            shards=max(args.workers, 2),
            epochs=args.epochs,
            seed=args.seed,
            optimizer="adam",
            optimizer_params={"lr_scheduler": schedule},
            initializer=mx.init.Xavier(),
            metrics=[mx.metric.Loss(name, output_names=[f"{name}_output"]) for name in ("focal", "box")],
        )
        params = job.wait().params
        job.download(args.output)
    detector.save(str(args.output / "detector-symbol.json"))

    held_out = Scenes(math.ceil(args.scenes / 8), seed=1)
    test = held_out.read(range(len(held_out)))
    detections = detect(detector, params, test["data"])
    for overlap in (0.5, 0.75):
        each = [average_precision(detections, test["label"], kind, overlap) for kind in range(len(SHAPES))]
        listed = ", ".join(f"{name} {value:.3f}" for name, value in zip(SHAPES, each))
        print(f"mAP at IoU {overlap} on {len(held_out)} held-out scenes: {np.mean(each):.3f} ({listed})")


if __name__ == "__main__":
    main()
