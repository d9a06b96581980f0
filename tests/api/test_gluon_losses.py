"""The expected numbers are MXNet 1.9.1's."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.gluon import loss

PRED, TARGET = [[0.5, 2], [1, 3]], np.array([[0, 1], [2, 5]])


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("make", "target", "expected"),
    [
        (loss.PoissonNLLLoss, TARGET, [3.2103992]),
        (lambda: loss.PoissonNLLLoss(from_logits=False, compute_full=True), TARGET + 1, [2.0491104]),
        (loss.SDMLLoss, TARGET, [2.3891797, 0.08228141]),
    ],
)
def test_values(make, target, expected, hybridized):
    block = make()
    block.hybridize(hybridized)
    np.testing.assert_allclose(block(mx.nd.array(PRED), mx.nd.array(target)).asnumpy(), expected, 1e-4)


def test_a_count_of_zero_has_a_full_poisson_loss():
    assert loss.PoissonNLLLoss(compute_full=True)(mx.nd.zeros(2), mx.nd.zeros(2)).asscalar() == 1


@pytest.mark.parametrize("hybridized", [False, True])
def test_ctc_counts_the_alignments(hybridized):
    block = loss.CTCLoss("NTC", "TN")
    block.hybridize(hybridized)
    # Of the 9 equally likely paths of two steps, 3 spell one letter and 1 spells two.
    pred, label = mx.nd.zeros((2, 2, 3)), mx.nd.array([[0, 0], [-1, 1]])
    np.testing.assert_allclose(block(pred, label).asnumpy(), np.log([3, 9]), 1e-5)
    np.testing.assert_allclose(block(pred, label, None, mx.nd.ones(2)).asnumpy(), np.log([3, 3]), 1e-5)
