"""Seeded problems for the detection operators: each gives an operator, its inputs and its attributes.

Half of them lie on a coarse grid, where scores tie and overlaps land right on their thresholds.
"""

import numpy as np

import oarlock_mx as mx


def run(mx, op, arrays, attributes):
    """It also runs under real MXNet."""
    outputs = getattr(mx.nd.contrib, op)(*(mx.nd.array(array, dtype=array.dtype) for array in arrays), **attributes)
    return [output.asnumpy() for output in (outputs if isinstance(outputs, list) else [outputs])]


class Problems:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.is_coarse = seed % 2 == 1

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def values(self, *shape, low=0.0, high=1.0):
        drawn = self.rng.uniform(low, high, shape)
        return (np.ceil(drawn * 8) / 8 if self.is_coarse else drawn).astype("float32")

    def boxes(self, *shape):
        corner = self.values(*shape, 2, high=0.6)
        return np.concatenate([corner, corner + self.values(*shape, 2, low=0.05, high=0.4)], -1)

    def prior(self):
        data = np.zeros((1, 1, *self.rng.integers(1, 12, 2)), "float32")
        return "MultiBoxPrior", [data], {
            "sizes": self.values(self.one_of(1, 3), low=0.1).tolist(),
            "ratios": self.values(self.one_of(1, 3), low=0.3, high=3).tolist(),
            "steps": self.one_of((-1, -1), (0.11, 0.07)),
            "offsets": self.one_of((0.5, 0.5), (0.3, 1)),
            "clip": self.one_of(True, False),
        }  # fmt: skip

    def target(self):
        cells = np.zeros((1, 1, 9, 11), "float32")
        (anchors,) = run(mx, "MultiBoxPrior", [cells], {"sizes": (0.25, 0.5), "ratios": (1, 2, 0.5)})
        classes = self.rng.integers(0, 3, (3, 7, 1)).astype("float32")
        labels = np.concatenate([classes, self.boxes(3, 7)], 2)
        labels[0, 1, 1:] = labels[0, 0, 1:]
        labels[np.arange(7) >= self.rng.integers(0, 8, (3, 1))] = -1
        # Few classes and whole scores, so that probabilities are equal or far apart whichever exp computes them.
        scores = self.rng.integers(0, 3, (3, 2, 396)) * [[1], [0]] if self.is_coarse else self.values(3, 4, 396, high=4)
        return "MultiBoxTarget", [anchors, labels, scores.astype("float32")], {
            "overlap_threshold": self.one_of(0, 0.5, 0.6),
            "negative_mining_ratio": self.one_of(-1, 0.7, 3),
            "negative_mining_thresh": self.one_of(0.3, 0.5),
            "ignore_label": self.one_of(-1, 9),
            "variances": self.one_of((0.1, 0.1, 0.2, 0.2), (1, 2, 3, 4)),
        }  # fmt: skip

    def detection(self):
        count = self.one_of(1, 40, 600)
        offsets = self.values(2, count * 4, low=-2, high=2) * (not self.is_coarse)
        return "MultiBoxDetection", [self.values(2, 4, count), offsets, self.boxes(1, count)], {
            "threshold": self.one_of(0, 0.01, 0.75, 2),
            "nms_threshold": self.one_of(0, 0.25, 0.5, 0.5, 1, 2),
            "nms_topk": self.one_of(-1, 0, 20, 300),
            "force_suppress": self.one_of(True, False),
            "clip": self.one_of(True, False),
        }  # fmt: skip

    def proposals(self):
        """No two boxes tie among those that count, since MXNet's CPU leaves such boxes in no defined order."""
        images, stride, (rows, columns) = self.one_of(1, 2), self.one_of(4, 16), self.rng.integers(7, 12, 2)
        scores = self.rng.permutation(images * 12 * rows * columns).reshape(images, 12, rows, columns) / 4096
        info = np.array([[rows * stride - 1, columns * stride + 1, 0.5], [rows * stride, columns * stride - 2, 1.5]])
        arrays = [scores, self.values(images, 24, rows, columns, low=-0.5, high=0.5), info[:images]]
        return "Proposal" if images == 1 else "MultiProposal", [array.astype("float32") for array in arrays], {
            "scales": (2, 3.5), "ratios": (0.5, 1, 2.3), "feature_stride": stride, "output_score": True,
            "rpn_min_size": self.one_of(0, stride),
            "rpn_pre_nms_top_n": self.one_of(10, rows * columns * 3),
            "rpn_post_nms_top_n": self.one_of(5, 200),
            "threshold": self.one_of(0.3, 0.7),
            "iou_loss": self.one_of(False, False, True),
        }  # fmt: skip

    def nms(self):
        shape = self.one_of((1,), (30,), (2, 600), (2, 2, 40))
        classes = self.rng.integers(-1, 3, (*shape, 1)).astype("float32")
        rows = np.concatenate([self.boxes(*shape), self.values(*shape, 2, low=-0.2), classes], -1)
        formats = self.one_of(("corner", "corner"), ("corner", "center"), ("center", "corner"), ("center", "center"))
        return "box_nms", [rows.astype(self.one_of("float32", "float64"))], {
            "coord_start": 0, "score_index": 5, "in_format": formats[0], "out_format": formats[1],
            "overlap_thresh": self.one_of(0, 0.25, 0.5),
            "valid_thresh": self.one_of(-1, 0, 0.5, 2),
            "topk": self.one_of(-1, -1, 0, 7, 300),
            "id_index": self.one_of(-1, 6, 6),
            "background_id": self.one_of(-1, 0),
            "force_suppress": self.one_of(True, False),
        }  # fmt: skip

    def iou(self):
        arrays = [self.values(*self.one_of((3,), (2, 150)), 4, low=-0.2) for _ in range(2)]
        return "box_iou", arrays, {"format": self.one_of("corner", "center")}

    def matching(self):
        scores = self.values(*self.one_of((1, 1), (2, 300, 6), (5, 9), (2, 2, 8, 8)))
        return "bipartite_matching", [scores.astype(self.one_of("float32", "float64"))], {
            "threshold": self.one_of(0, 0.5, 0.875),
            "is_ascend": self.one_of(True, False),
            "topk": self.one_of(-1, 0, 3),
        }  # fmt: skip

    def encoding(self):
        samples, matches = (self.rng.integers(low, high, (2, 9)).astype("float32") for low, high in ((-1, 2), (0, 4)))
        scaling = self.values(4), self.values(4, low=0.1)
        return "box_encode", [samples, matches, self.boxes(2, 9), self.boxes(2, 4), *scaling], {}

    def decoding(self):
        attributes = {f"std{index}": self.one_of(0.1, 1, 2) for index in range(4)}
        attributes |= {"clip": self.one_of(-1, 0.5), "format": self.one_of("corner", "center")}
        return "box_decode", [self.values(3, 9, 4, low=-1), self.boxes(1, 9)], attributes


KINDS = ("prior", "target", "detection", "proposals", "nms", "iou", "matching", "encoding", "decoding")


def problem(kind, seed):
    return getattr(Problems(seed), kind)()
