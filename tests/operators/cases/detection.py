import numpy as np

from tests.operators.case import Case, Draw, given, indices, spread


def corners(rng, *shape):
    corner = rng.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(0.2, 0.5, (*shape, 2))], -1)


def fixed(make):
    """Only box_nms has a gradient, so finite differences leave the inputs that move an output alone."""
    return Draw(lambda rng: make(rng).astype("float32"), exact=True)


def boxes(*shape):
    return fixed(lambda rng: corners(rng, *shape))


def uniform(*shape, low=0.0, high=1.0):
    return fixed(lambda rng: rng.uniform(low, high, shape))


def labels(rng, counts, slots, width=5):
    rows = np.zeros((len(counts), slots, width))
    rows[..., 0], rows[..., 1:5] = rng.integers(0, 3, rows.shape[:2]), corners(rng, *rows.shape[:2])
    rows[np.arange(slots) >= np.array(counts)[:, None]] = -1
    return rows


def detections(rng, *shape):
    """Rows of class, score and corners, with no two scores close."""
    scores = spread((*shape, 1), 0.1, 1).make(rng)
    return np.concatenate([rng.integers(0, 3, (*shape, 1)), scores, corners(rng, *shape)], -1)


TARGETS = (boxes(1, 30), fixed(lambda rng: labels(rng, [2, 0, 4], 4, 6)), uniform(3, 4, 30))
DETECTIONS = (uniform(2, 4, 20), uniform(2, 80, low=-1), boxes(1, 20))
RPN = {"scales": (1, 2), "ratios": (0.5, 1.5), "feature_stride": 8, "rpn_min_size": 6, "rpn_pre_nms_top_n": 20}
ROWS = Draw(lambda rng: detections(rng, 2, 9))


def proposals(op, sizes, **attributes):
    images = len(sizes)
    return Case(op, uniform(images, 8, 4, 5), uniform(images, 16, 4, 5, low=-0.3, high=0.3), given(sizes), **attributes)


CASES = [
    Case("_contrib_MultiBoxPrior", (2, 1, 3, 4)),
    Case("_contrib_MultiBoxPrior", (2, 1, 3, 4), sizes=(0.3, 0.6), ratios=(2, 1, 0.5), clip=True),
    Case("_contrib_MultiBoxPrior", (1, 2, 2, 3), sizes=0.4, steps=(0.3, 0.2), offsets=(0, 0.7)),
    Case("_contrib_MultiBoxTarget", *TARGETS),
    Case("_contrib_MultiBoxTarget", *TARGETS, negative_mining_ratio=1, ignore_label=-2),
    Case("_contrib_MultiBoxDetection", *DETECTIONS),
    Case("_contrib_MultiBoxDetection", *DETECTIONS, threshold=0.6, nms_topk=8, force_suppress=True, clip=False),
    proposals("_contrib_Proposal", [[30, 40, 1]], rpn_post_nms_top_n=6, **RPN),
    proposals("_contrib_Proposal", [[32, 33, 0.5]], rpn_post_nms_top_n=25, iou_loss=True, output_score=True, **RPN),
    proposals("_contrib_MultiProposal", [[30, 40, 1], [32, 25, 1.2]], rpn_post_nms_top_n=9, output_score=True, **RPN),
    Case("_contrib_box_nms", ROWS, overlap_thresh=0.3),
    Case(
        "_contrib_box_non_maximum_suppression", ROWS, valid_thresh=0.3, topk=5, in_format="center", out_format="center"
    ),
    Case("_contrib_box_nms", ROWS, topk=0),
    Case("_contrib_box_nms", fixed(ROWS.make), overlap_thresh=0.2, id_index=0, background_id=1, out_format="center"),
    Case("_contrib_box_iou", boxes(2, 3), boxes(4)),
    Case("_contrib_box_iou", boxes(2), boxes(1, 3), format="center"),
    Case("_contrib_bipartite_matching", uniform(2, 5, 3), threshold=0.5),
    Case("_contrib_bipartite_matching", uniform(4, 6), threshold=0.9, is_ascend=True, topk=1),
    Case(
        "_contrib_box_encode",
        *(indices((2, 5), 2, low=-1), indices((2, 5), 3), boxes(2, 5), boxes(2, 3), uniform(4), uniform(4, low=0.1)),
    ),
    Case("_contrib_box_decode", uniform(2, 5, 4, low=-1), boxes(1, 5)),
    Case("_contrib_box_decode", uniform(2, 5, 4), boxes(1, 5), std0=0.1, std2=2, std3=3, clip=1.5, format="corner"),
]
