"""The detection operators on broken, empty and large inputs, and where they part from MXNet."""

import re
import tracemalloc

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.base import MXNetError
from tests.operators.random_detection import KINDS, Problems, problem, run
from tests.support.compare import assert_close

ANCHORS = [[[0, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9], [0.1, 0.5, 0.3, 0.9], [0.6, 0, 0.9, 0.2]]]
SCORES = [[[0.7, 0.3, 0.2, 0.1], [0.2, 0.6, 0.1, 0.4], [0.1, 0.1, 0.7, 0.5]]]
OBJECT, PADDING = [1, 0, 0, 0.4, 0.4], [-1] * 5
RPN = {"scales": (1,), "ratios": (1,), "rpn_post_nms_top_n": 3, "output_score": True}


def call(op, *inputs, **attributes):
    """A tuple stands for zeros of that shape."""
    arrays = [np.zeros(each, "f") if isinstance(each, tuple) else np.array(each, "f") for each in inputs]
    return run(mx, op, arrays, attributes)


@pytest.mark.parametrize(
    ("message", "op", "shapes", "attributes"),
    [
        ("sizes must be one or more positive", "MultiBoxPrior", [(1, 1, 2, 2)], {"sizes": ()}),
        ("Give both", "MultiBoxPrior", [(1, 1, 2, 2)], {"steps": (0.1, -1)}),
        ("offsets must lie between", "MultiBoxPrior", [(1, 1, 2, 2)], {"offsets": (2, 0)}),
        ("anchor must have the shape (1, anchors, 4)", "MultiBoxTarget", [(2, 4, 4), (2, 1, 5), (2, 3, 4)], {}),
        ("(batch, classes, 4 anchors)", "MultiBoxTarget", [(1, 4, 4), (2, 1, 5), (2, 4, 3)], {}),
        ("label must have the shape (2, objects", "MultiBoxTarget", [(1, 4, 4), (2, 1, 4), (2, 3, 4)], {}),
        ("variances must have 4", "MultiBoxTarget", [(1, 4, 4), (2, 1, 5), (2, 3, 4)], {"variances": 1}),
        ("loc_pred must have the shape (2, 16)", "MultiBoxDetection", [(2, 3, 4), (2, 4, 4), (1, 4, 4)], {}),
        ("background_id=1 is not", "MultiBoxDetection", [(2, 3, 4), (2, 16), (1, 4, 4)], {"background_id": 1}),
        ("call for 24", "Proposal", [(1, 18, 2, 2), (1, 36, 2, 2), (1, 3)], {}),
        ("'im_info' has shape (1, 3)", "MultiProposal", [(2, 2, 2, 2), (2, 4, 2, 2), (1, 3)], RPN),
        ("no cells", "Proposal", [(1, 2, 0, 2), (1, 4, 0, 2), (1, 3)], RPN),
        ("must name separate columns", "box_nms", [(3, 5)], {}),
        ("must name separate columns", "box_nms", [(3, 6)], {"id_index": 1}),
        ("rhs must have the shape", "box_iou", [(3, 4), (3, 5)], {}),
        ("a value for each of anchors", "box_encode", [(1, 2), (1, 3), (1, 2, 4), (1, 1, 4), (4,), (4,)], {}),
        ("anchors must have the shape (1, 3, 4)", "box_decode", [(2, 3, 4), (2, 3, 4)], {}),
    ],
)
def test_refusals(message, op, shapes, attributes):
    with pytest.raises(MXNetError, match=re.escape(message)):
        call(op, *shapes, **attributes)


def test_the_cpu_names_values_that_cannot_be_meant():
    with pytest.raises(MXNetError, match="row 1 of image 0's label"):
        call("MultiBoxTarget", ANCHORS, [[OBJECT, [-1, 0, 0, 1, 1]]], SCORES)
    with pytest.raises(MXNetError, match="64 x 32, which is more than 2 x 2 cells"):
        call("Proposal", (1, 2, 2, 2), (1, 4, 2, 2), [[64, 32, 1]], **RPN)
    with pytest.raises(MXNetError, match="match 1 is out of range"):
        call("box_encode", [[0, 1]], [[-1, 1]], (1, 2, 4), (1, 1, 4), (4,), (4,))
    with pytest.raises(MXNetError, match="must be floating-point"):
        mx.nd.contrib.box_nms(mx.nd.zeros((2, 6), dtype="int32"))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("MultiBoxPrior", [(1, 1, 0, 3)], {}, [(1, 0, 4)]),
        ("MultiBoxTarget", [(1, 0, 4), [[OBJECT]], (1, 3, 0)], {"negative_mining_ratio": 3}, [(1, 0)] * 3),
        ("MultiBoxTarget", [ANCHORS, (0, 2, 5), (0, 3, 4)], {}, [(0, 16), (0, 16), (0, 4)]),
        ("MultiBoxDetection", [(2, 3, 0), (2, 0), (1, 0, 4)], {}, [(2, 0, 6)]),
        ("MultiProposal", [(0, 2, 2, 2), (0, 4, 2, 2), (0, 3)], RPN, [(0, 5), (0, 1)]),
        ("box_nms", [(2, 0, 6)], {}, [(2, 0, 6)]),
        ("box_iou", [(0, 4), (3, 4)], {}, [(0, 3)]),
        ("box_iou", [(3, 4), (0, 4)], {}, [(3, 0)]),
        ("box_decode", [(2, 0, 4), (1, 0, 4)], {}, [(2, 0, 4)]),
        ("box_encode", [(1, 2), (1, 2), (1, 2, 4), (1, 0, 4), (4,), (4,)], {}, [(1, 2, 4)] * 2),
        ("bipartite_matching", [(2, 3, 0)], {"threshold": 0}, [(2, 3), (2, 0)]),
    ],
)
def test_no_boxes(op, inputs, attributes, expected, ctx):
    assert [output.shape for output in call(op, *inputs, **attributes)] == expected


@pytest.mark.parametrize("label", [[[PADDING]], (1, 0, 5)])
@pytest.mark.parametrize("ratio", [-1, 3])
def test_an_image_with_no_object_is_ignored(label, ratio, ctx):
    offsets, mask, classes = call("MultiBoxTarget", ANCHORS, label, SCORES, negative_mining_ratio=ratio)
    assert not offsets.any() and not mask.any() and (classes == -1).all()


def test_mining_takes_at_least_the_minimum_and_at_most_what_there_is(ctx):
    def classes(row, **mining):
        return call("MultiBoxTarget", ANCHORS, [[row]], SCORES, negative_mining_ratio=1, **mining)[2][0].tolist()

    assert classes(OBJECT) == [2, -1, -1, 0]
    assert classes(OBJECT, minimum_negative_samples=2) == [2, -1, 0, 0]
    assert classes(OBJECT, minimum_negative_samples=9) == [2, 0, 0, 0]
    assert classes(PADDING, minimum_negative_samples=1) == [-1, -1, -1, 0]


def test_a_nan_box_overlaps_nothing_and_a_nan_score_is_dropped(ctx):
    rows = [[0, 0.9, np.nan, 0, 1, 1], [0, np.nan, 0, 0, 1, 1], [0, 0.8, 0, 0, 1, 1], [0, 0.7, 0, 0, 1, 1]]
    assert_close(call("box_nms", rows)[0], np.array([rows[0], rows[2], [-1] * 6, [-1] * 6], "f"))
    offsets, _, classes = call("MultiBoxTarget", ANCHORS, [[[0, np.nan, 0.5, 0.9, 0.9], OBJECT]], SCORES)
    assert classes.tolist() == [[2, 0, 0, 0]] and np.isfinite(offsets).all()
    assert call("bipartite_matching", [[np.nan, 1], [2, np.nan]], threshold=0)[0].tolist() == [1, 0]
    assert (call("MultiBoxDetection", np.full((1, 3, 4), np.nan), (1, 16), ANCHORS)[0] == -1).all()


def test_a_diverged_network_still_proposes_boxes_that_can_be_pooled(ctx):
    rois, _ = call("Proposal", np.full((1, 2, 2, 2), np.nan), np.full((1, 4, 2, 2), np.nan), [[32, 32, 1]], **RPN)
    assert np.isfinite(rois).all()


def test_proposal_takes_several_images_and_keeps_equal_scores_in_order(ctx):
    rois, _ = call("Proposal", (2, 2, 1, 2), (2, 4, 1, 2), [[16, 32, 1]] * 2, **RPN)
    first, second = [0, 0, 15, 15], [16, 0, 31, 15]
    assert rois.tolist() == [[image, *box] for image in (0, 1) for box in (first, second, first)]


def test_nms_converts_a_box_that_starts_left_of_the_image(ctx):
    assert call("box_nms", [[0, 1, -1, 0, 3, 4]], out_format="center")[0].tolist() == [[0, 1, 1, 2, 4, 4]]


@pytest.mark.parametrize("kind", KINDS)
def test_any_values_give_outputs_of_the_same_shapes(kind, ctx):
    op, arrays, attributes = problem(kind, 2)
    expected, rng = [output.shape for output in run(mx, op, arrays, attributes)], np.random.default_rng(0)
    # The rest hold labels, image sizes and indices, whose values are checked.
    for index in {"target": (0, 2), "proposals": (0, 1), "encoding": (2, 3)}.get(kind, range(len(arrays))):
        broken = rng.random(arrays[index].shape) < 0.3
        arrays[index][broken] = rng.choice([np.nan, np.inf, -np.inf, 3e38, -1], broken.sum())
    assert [output.shape for output in run(mx, op, arrays, attributes)] == expected


def test_memory_does_not_grow_with_the_number_of_pairs():
    draw = Problems(0)
    rows = np.concatenate([draw.values(12_000, 2), draw.boxes(12_000)], 1)
    labels = np.concatenate([np.zeros((2, 500, 1), "f"), draw.boxes(2, 500)], 2)
    for arguments in (("box_nms", rows), ("MultiBoxTarget", draw.boxes(1, 8732), labels, (2, 3, 8732))):
        call(*arguments)
        tracemalloc.start()
        call(*arguments)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 5e6
