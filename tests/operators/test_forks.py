"""The values of the operators that detectors added to MXNet, from examples worked by hand and from MXNet's own ones."""

import math

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.compare import assert_close

nd, PADDING = mx.nd, [-1] * 5
MAPS = np.random.default_rng(0).normal(size=(2, 18, 12, 14))
XS, YS = np.meshgrid(np.arange(20), np.arange(16))


def close(array, expected):
    np.testing.assert_allclose(array.asnumpy(), expected, atol=1e-4)


def test_upright_rois_give_what_roi_align_gives(ctx):
    maps, settings = nd.array(MAPS), {"spatial_scale": 0.5, "output_dim": 2, "pooled_size": 3, "sampling_ratio": 4}
    corners, centred = (
        nd.array([[1, 2, 3, 17, 13], [0, -4, 9, 12, 40]]),
        [[1, 9.5, 8, 15, 10, 0], [0, 4, 24.5, 16, 31, 0]],
    )
    expected = nd.contrib.ROIAlign(maps, corners, (3, 3), 0.5, 4, position_sensitive=True).asnumpy()
    close(nd.contrib.PSROIALIGNAVEPooling(maps, corners, **settings), expected)
    close(nd.contrib.PSROIALIGNAVERotatedPooling(maps, nd.array(centred), **settings), expected)


def test_a_rotated_roi_turns_from_x_towards_y(ctx):
    maps, rois = nd.array([[XS, YS]]), nd.array([[0, 10, 8, 8, 4, math.pi / 2]])
    pooled = nd.contrib.PSROIALIGNAVERotatedPooling(maps, rois, 1, output_dim=2, pooled_size=2, group_size=1)
    close(pooled[0], [[[11, 11], [9, 9]], [[6, 10], [6, 10]]])


def test_roi_align_v2_takes_the_largest_of_the_samples_at_the_thirds(ctx):
    maps = nd.array([[XS, -YS], [XS + 100, YS]])
    rois = nd.array([[[2, 4, 14, 10], [0, 0, 0, 0]], [[20, 0, 56, 12], [40, 0, 50, 9]]])
    pooled = nd.contrib.ROIAlign_v2(maps, rois, pooled_size=(1, 2), spatial_scale=0.5)
    # The second image's first roi is cut at the last column, and its second lies past that.
    close(pooled[:, :, :, 0], [[[[3, 6], [-3, -3]], [[0, 0], [0, 0]]], [[[116, 0], [4, 0]], [[0, 0], [0, 0]]]])


def heads(images=2, shapes=4):
    rng = np.random.default_rng(1)
    scores, deltas = rng.random((images, 2 * shapes, 4, 5)), rng.uniform(-0.2, 0.2, (images, 4 * shapes, 4, 5))
    return nd.array(scores), nd.array(deltas), nd.array([[64, 80, 1]] * images)


ANCHORS = {"scales": (1, 2), "ratios": (1, 2), "feature_stride": 16}


def test_other_proposals_are_mxnets_until_too_few_survive(ctx):
    settings = ANCHORS | {"rpn_post_nms_top_n": 90, "threshold": 0.3, "rpn_min_size": 1}
    rois, scores = (each.asnumpy() for each in nd.contrib.MultiProposal(*heads(), output_score=True, **settings))
    rois, scores = rois.reshape(2, 90, 5), scores.reshape(2, 90, 1)
    is_new = np.arange(90)[:, None] < np.array([len(np.unique(each)) for each in scores])[:, None, None]
    assert 10 < is_new.sum() < 170
    close(nd.contrib.Proposal_v3(*heads(), is_train=True, **settings), rois[..., 1:])
    for actual, expected in zip(
        nd.contrib.Proposal_v3(*heads(), output_score=True, **settings), (rois[..., 1:], scores)
    ):
        close(actual, expected * is_new)
    chips, chip_scores = nd.MultiProposal(*heads(), **settings)
    close(chip_scores, (scores * is_new).ravel())
    close(chips * nd.array(is_new.reshape(-1, 1)), (rois * is_new).reshape(-1, 5))


def test_proposal_v3_limits_growth_and_marks_small_boxes_where_they_rank(ctx):
    scores, deltas = nd.array([0, 0, 0.9, 0.8]), nd.array([0, 0, -3, 0, 0, 0, 50, 0])
    inputs = scores.reshape(1, 4, 1, 1), deltas.reshape(1, 8, 1, 1), nd.array([[9000, 9000, 2]])
    rois, scores = nd.contrib.Proposal_v3(*inputs, 9, 2, scales=(1, 1), ratios=1, rpn_min_size=4, output_score=True)
    close(scores[0, :, 0], [-1, 0.8])
    close(rois[0, 1], [0, 0, 507, 15])


def test_anchors_and_retinas_boxes(ctx):
    anchors = nd.contrib.GenAnchor(nd.zeros((1, 1, 1, 2)), scales=(1, 2), ratios=0.5, feature_stride=16)
    close(anchors, [[-3.5, 2, 18.5, 13], [-15, -4, 30, 19], [12.5, 2, 34.5, 13], [1, -4, 46, 19]])
    scores, deltas = np.zeros((1, 2, 3, 1, 2)), np.zeros((1, 2, 4, 1, 2))
    scores[0, 0, 2, 0, 1], scores[0, 1, 0, 0, 0], scores[0, 1, 1, 0, 1], deltas[0, 0, 0, 0, 1] = 0.9, 0.7, 0.04, 2
    inputs = nd.array(scores.reshape(1, 6, 1, 2)), nd.array(deltas.reshape(1, 8, 1, 2)), nd.array([[18, 99, 1]])
    boxes, scores = nd.contrib.GenProposalRetina(
        *inputs, anchors, rpn_pre_nms_top_n=3, rpn_min_size=0, num_anchors=2, thresh=0.05, anchor_std=(0.5, 1, 1, 1)
    )
    close(boxes[0], [[35.5, 2, 57.5, 13], [0, 0, 30, 17], [0, 0, 0, 0]])
    close(scores[0], [[0, 0, 0, 0.9], [0, 0.7, 0, 0], [0, 0, 0, 0]])


def sampled(rois, truths, **settings):
    defaults = {"num_classes": 3, "batch_images": len(truths), "fg_thresh": 0.5, "bg_thresh_hi": 0.5, "bg_thresh_lo": 0}
    settings = defaults | {"proposal_without_gt": True, "output_iou": True} | settings
    return [each.asnumpy() for each in nd.ProposalTarget(nd.array(rois), nd.array(truths), **settings)]


def test_proposal_target_labels_and_encodes(ctx):
    rois, truths = [[[0, 0, 9, 9], [50, 50, 59, 59], [0, 0, 0, 0]]] * 2, [[PADDING, [0, 0, 15, 9, 2]], [PADDING] * 2]
    chosen, labels, targets, weights, overlaps = sampled(rois, truths, image_rois=4, bbox_weight=(1, 2, 3, 4))
    assert chosen[0].tolist() == [rois[0][0], *[rois[0][1]] * 3]
    assert sorted(chosen[1, :, 0]) == [0, 0, 50, 50]
    assert labels.tolist() == [[2, 0, 0, 0], [0] * 4] and overlaps.tolist() == [[0.625, 0, 0, 0], [0] * 4]
    assert_close(targets[0, 0, 8:], np.float32([3, 0, math.log(1.6) / 0.2, 0]))
    assert weights[0, 0, 8:].tolist() == [1, 2, 3, 4]
    assert (np.count_nonzero(targets), np.count_nonzero(weights)) == (2, 4)
    settings = {
        "image_rois": 4,
        "fg_fraction": 1,
        "num_classes": 2,
        "class_agnostic": True,
        "proposal_without_gt": False,
    }
    _, labels, _, weights, overlaps = sampled(np.pad(np.reshape(rois, (6, 4)), [(0, 0), (1, 0)]), truths, **settings)
    assert labels[0].tolist() == [2, 2, 0, 0] and sorted(overlaps[0]) == [0, 0, 0.625, 1]
    assert weights[0].tolist() == [[0] * 4 + [1] * 4] * 2 + [[0] * 8] * 2


def test_proposal_target_draws_evenly_and_without_repeats(ctx):
    mx.random.seed(0)
    rois = [[shift, 0, 99 + shift, 99] for shift in (*range(4), *range(60, 69), 500)]
    chosen, labels, *_ = sampled([rois] * 300, [[[0, 0, 99, 99, 1]]] * 300, image_rois=4, bg_thresh_lo=0.1)
    assert (labels == [1, 0, 0, 0]).all() and all(len(set(row)) == 4 for row in chosen[..., 0])
    shifts, counts = np.unique(chosen[..., 0], return_counts=True)
    assert shifts.tolist() == [roi[0] for roi in rois[:-1]]
    np.testing.assert_allclose(counts, [75] * 4 + [100] * 9, atol=28)


def test_a_chip_trains_on_what_lies_in_its_range(ctx):
    truths = nd.array([[[10, 10, 39, 39, 7], [0, 0, 9, 9, 3], PADDING], [PADDING] * 3])
    scores, deltas, info = heads()
    inputs = scores.reshape(2, 2, -1, 5), deltas, info, truths, nd.array([[20, 34], [500, 600]])
    results = nd.MultiProposalTarget(*inputs, rpn_post_nms_top_n=12, batch_size=2, **ANCHORS)
    rois, labels, targets, weights = (each.asnumpy().reshape(2, 12, -1) for each in results)
    sizes = np.sqrt(np.prod(rois[..., 3:] - rois[..., 1:3], axis=2))
    assert ((sizes[0] >= 20) & (sizes[0] < 34)).all() and (sizes[1] == 200).all()
    assert rois[0, 10].tolist() == [0, 10, 10, 39, 39] and (rois[1, :, 0] == 1).all()
    assert labels[0, 10] == 7 and set(labels[0, :, 0]) == {0, 7} and not labels[1].any()
    assert_close(targets[0, 10], np.float32([1 / 6, 1 / 6, 0, 0]))
    assert (weights == (labels > 0)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sampled([[[0, 0, 9, 9]]], [[[0, 0, 9, 9, 3]]], image_rois=4), "class 3, but num_classes=3"),
        (lambda: sampled([[[0, 0, 9, 9]]], [[PADDING]] * 2, image_rois=4), r"batch_images=2.*\(1, 1, 4\)"),
        (lambda: nd.contrib.ROIAlign_v2(nd.array(MAPS), nd.ones((3, 5)), (1, 1), 1), r"\(2, R, 4\)"),
        (lambda: nd.MultiProposal(*heads()), "'bbox_pred' has shape"),
        (lambda: nd.contrib.FocalLoss(nd.ones((2, 3, 4)), nd.ones((2, 4))), r"must have \(2, 3\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
