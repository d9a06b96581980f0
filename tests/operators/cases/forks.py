"""The operators that detectors added to their own builds of MXNet. test_forks.py checks their values."""

import numpy as np

from tests.operators.case import Case, Draw, given, heads, spread
from tests.operators.cases.detection import RPN, corners, fixed, proposals, uniform
from tests.operators.cases.regions import MAPS, PADDED, ROIS, SCORE_MAPS

ROTATED = [[0, 8.2, 6.1, 9.3, 5.4, 0.5], [1, 2, 11, 14.5, 6.3, -2], [1, 7, 7, 0.4, 0.3, 1], [0, 90, 3, 4, 5, 0]]
IN_DEGREES = given(np.array(ROTATED) * [1, 1, 1, 1, 1, 57])
LABELS = given([[0, 3, -1, 1], [2, 0, 0, -1]])
TRUTHS = given([[[2, 3, 20, 18, 2], [15, 10, 36, 28, 1], [-1] * 5], [[-1] * 5] * 3])
CANDIDATES = fixed(lambda rng: corners(rng, 2, 30) * 40)
SAMPLING = {"num_classes": 3, "batch_images": 2, "fg_thresh": 0.4, "bg_thresh_hi": 0.4, "bg_thresh_lo": 0}
SIZES = [[30, 40, 1], [32, 25, 1.2]]
HEADS = (uniform(2, 8, 4, 5), uniform(2, 16, 4, 5, low=-0.3, high=0.3), given(SIZES))
ANCHORS = {key: RPN[key] for key in ("scales", "ratios", "feature_stride")}
FACTORS = np.reshape([0.5, -2, 3], (1, 3, 1, 1))
POOLED = {"spatial_scale": 0.5, "output_dim": 2}


def focal(alpha=0.25, gamma=2, scale=1.0, has_heads=False):
    def objective(data, labels):
        is_own, p = labels[..., None] == np.arange(1, 4), 1 / (1 + np.exp(-data))
        losses = np.where(is_own, -alpha * (1 - p) ** gamma * np.log(p), -(1 - alpha) * p**gamma * np.log(1 - p))
        return scale * np.sum(losses * (labels != -1)[..., None] * (heads(data.shape) if has_heads else 1))

    return objective


FORKED = [
    Case("_contrib_PSROIALIGNAVEPooling", SCORE_MAPS, ROIS, pooled_size=3, **POOLED),
    Case("_contrib_PSROIALIGNAVEPooling", SCORE_MAPS, PADDED, pooled_size=4, group_size=3, sampling_ratio=0, **POOLED),
    Case("_contrib_PSROIALIGNAVERotatedPooling", SCORE_MAPS, given(ROTATED), pooled_size=3, **POOLED),
    Case("_contrib_PSROIALIGNAVERotatedPooling", SCORE_MAPS, given(ROTATED), pooled_size=4, group_size=3, **POOLED),
    Case(
        "_contrib_ROIAlign_v2",
        MAPS,
        given(ROIS.make(None)[:, 1:].reshape(2, 4, 4)),
        pooled_size=(2, 1),
        spatial_scale=0.5,
    ),
    Case("_contrib_FocalLoss", (2, 4, 3), LABELS, normalization="valid", grad_scale=2).loss(focal(scale=2 / 4)),
    Case("_contrib_FocalLoss", (2, 4, 3), LABELS, alpha=0.6, gamma=0.5, normalization="batch").loss(
        focal(0.6, 0.5, 0.5)
    ),
    Case("_contrib_FocalLoss", (2, 4, 3), LABELS, out_grad=True).loss(focal(has_heads=True)),
    Case("_contrib_BBoxNorm", (2, 8, 2), LABELS).loss(lambda data, labels: np.sum(data * heads(data.shape)) / 4),
    Case("_contrib_BroadcastScale", (2, 3, 2, 4), Draw(lambda rng: FACTORS)).loss(
        lambda data, scaler: np.sum(data * FACTORS * heads(data.shape))
    ),
    Case("_contrib_GenAnchor", uniform(2, 1, 2, 3), **ANCHORS),
    Case(
        "_contrib_GenProposalRetina",
        *(*HEADS, fixed(lambda rng: corners(rng, 80) * 40)),
        **{"num_anchors": 4, "rpn_pre_nms_top_n": 30, "rpn_min_size": 6, "thresh": 0.8},
    ),
    proposals("_contrib_Proposal_v3", SIZES, rpn_post_nms_top_n=19, output_score=True, **RPN),
    proposals("_contrib_Proposal_v3", SIZES, rpn_post_nms_top_n=19, is_train=True, iou_loss=True, **RPN),
    Case("ProposalTarget", CANDIDATES, TRUTHS, image_rois=8, proposal_without_gt=False, output_iou=True, **SAMPLING),
    Case("MultiProposal", *HEADS, rpn_post_nms_top_n=9, **ANCHORS),
    Case("MultiProposalTarget", *HEADS, TRUTHS, given([[5, 19], [0, 8]]), rpn_post_nms_top_n=40, **ANCHORS),
]
CASES = [
    *(case.without_symbol("It is not in MXNet") for case in FORKED),
    Case("_contrib_RROIAlign", uniform(*MAPS), IN_DEGREES, pooled_size=(2, 3), spatial_scale=0.5),
    Case("_contrib_RROIAlign", uniform(*MAPS), IN_DEGREES, pooled_size=(3, 2), spatial_scale=0.5, sampling_ratio=2),
    Case("_contrib_RROIAlign", spread(MAPS), IN_DEGREES, pooled_size=(2, 2), spatial_scale=0.5).differs(
        "MXNet has no gradient"
    ),
]
