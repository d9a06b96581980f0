"""CPU time of the box operators at the sizes of SSD300 and Faster R-CNN. It runs under Oarlock and under MXNet:

OMP_NUM_THREADS=1 .venv/bin/oarlock run benchmarks/box_operators.py
OMP_NUM_THREADS=1 .venv-oracle/bin/python benchmarks/box_operators.py

Each line ends with a weighted sum of the outputs, to compare the two by.
"""

import time

import mxnet as mx
import numpy as np

BATCH, ANCHORS, CLASSES, SLOTS = 32, 8732, 21, 58
contrib, array, rng = mx.nd.contrib, mx.nd.array, np.random.RandomState(0)


def measure(name, function, *inputs, **attributes):
    seconds = []
    for _ in range(6):
        start = time.process_time()
        outputs = function(*inputs, **attributes)
        mx.nd.waitall()
        seconds.append(time.process_time() - start)
    values = np.concatenate([each.asnumpy().ravel() for each in (outputs if isinstance(outputs, list) else [outputs])])
    print(f"{name:32}{min(seconds) * 1000:9.1f} ms{np.sin(np.arange(values.size)) @ values:14.1f}", flush=True)


def boxes(*shape):
    corner = rng.uniform(0, 0.7, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(0.05, 0.3, (*shape, 2))], -1)


def classed(*shape, scored):
    scores = [rng.uniform(size=(*shape, 1))] if scored else []
    return np.concatenate([rng.randint(0, CLASSES - 1, (*shape, 1)), *scores, boxes(*shape)], -1)


def ssd_anchors():
    levels = zip((38, 19, 10, 5, 3, 1), (0.1, 0.2, 0.37, 0.54, 0.71, 0.88), (3, 5, 5, 5, 3, 3))
    parts = [
        contrib.MultiBoxPrior(mx.nd.zeros((1, 1, cells, cells)), (size, size * 1.3), (1, 2, 0.5, 3, 1 / 3)[:ratios])
        for cells, size, ratios in levels
    ]
    return mx.nd.concat(*parts, dim=1)


def main():
    anchors, labels = ssd_anchors(), classed(BATCH, SLOTS, scored=False)
    labels[np.arange(SLOTS) >= rng.randint(1, 10, (BATCH, 1))] = -1
    scores, offsets = rng.normal(size=(BATCH, CLASSES, ANCHORS)), array(rng.normal(size=(BATCH, ANCHORS, 4)))
    scores[:, 0] += 5
    detector = array(np.exp(scores) / np.exp(scores).sum(1, keepdims=True)), offsets.flatten(), anchors
    measure("MultiBoxPrior", ssd_anchors)
    measure("MultiBoxTarget", contrib.MultiBoxTarget, anchors, array(labels), array(scores), negative_mining_ratio=3)
    measure("MultiBoxDetection, top 400", contrib.MultiBoxDetection, *detector, nms_threshold=0.45, nms_topk=400)
    measure("MultiBoxDetection, all", contrib.MultiBoxDetection, *detector, nms_threshold=0.45)

    objectness = array(rng.permutation(18 * 38 * 63).reshape(1, 18, 38, 63) / 65536)
    rpn = objectness, array(rng.normal(size=(1, 36, 38, 63)) * 0.2), array([[600, 1000, 1.6]])
    measure("Proposal", contrib.Proposal, *rpn, scales=(8, 16, 32), rpn_pre_nms_top_n=12000, rpn_post_nms_top_n=2000)
    measure("box_nms, 12,000", contrib.box_nms, array(classed(12000, scored=True)))
    measure("box_nms, top 400", contrib.box_nms, array(classed(BATCH, ANCHORS, scored=True)), topk=400, id_index=0)

    truths = array(boxes(BATCH, SLOTS))
    measure("box_iou", contrib.box_iou, anchors[0], truths)
    overlaps = contrib.box_iou(anchors[0], truths[:8]).transpose((1, 0, 2))
    measure("bipartite_matching", contrib.bipartite_matching, overlaps, threshold=1e-12)
    measure("box_decode", contrib.box_decode, offsets, anchors, 0.1, 0.1, 0.2, 0.2, format="corner")
    samples, matches = array(rng.uniform(size=(BATCH, ANCHORS)) > 0.98), array(rng.randint(0, SLOTS, (BATCH, ANCHORS)))
    scaling = mx.nd.zeros(4), mx.nd.ones(4)
    measure("box_encode", contrib.box_encode, samples, matches, anchors.tile((BATCH, 1, 1)), truths, *scaling)


if __name__ == "__main__":
    main()
