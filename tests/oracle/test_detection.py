import numpy as np
import pytest

import oarlock_mx as mx
from tests.operators.random_detection import KINDS, problem, run
from tests.support.compare import assert_close


@pytest.mark.parametrize("kind", KINDS)
def test_random_problems(kind, mxnet):
    for seed in range(60):
        op, _, attributes = arguments = problem(kind, seed)
        # Anchors must agree to the bit, since their rounding picks among those that overlap an object equally.
        tolerance = 0 if op == "MultiBoxPrior" else 2e-6
        assert_close(run(mx, *arguments), mxnet(run, *arguments), tolerance, f"seed {seed}, {op}{attributes}")


def test_which_proposals_are_marked_and_grown(mxnet):
    """All that are marked score -1, and MXNet's CPU leaves those in no defined order."""
    op, arrays, attributes = problem("proposals", 0)
    count = arrays[0][0].size // 2
    attributes |= {"rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": count, "threshold": 1.5, "rpn_min_size": 40}
    ours, theirs = (
        np.hstack(outputs) for outputs in (run(mx, op, arrays, attributes), mxnet(run, op, arrays, attributes))
    )
    assert (ours[:, 5] == -1).any() and (ours[:, 1] < 0).any()
    assert_close(np.sort(ours, axis=0), np.sort(theirs, axis=0))
