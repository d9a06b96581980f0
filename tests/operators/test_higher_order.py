"""Every case's gradient has the gradient that finite differences give, or else is refused by name."""

import re

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx.ndarray.ndarray import invoke
from tests.operators.case import all_cases

CASES = [case for case in all_cases() if not re.search("update|random|sample|shuffle", case.op)]
PROMISED = """
    Activation Convolution Deconvolution Dropout Embedding FullyConnected Reshape abs arccos arccosh arcsin arcsinh
    arctan arctanh batch_dot broadcast_add broadcast_div broadcast_mul cbrt clip cos cosh degrees dot exp expm1 log
    log10 log1p log2 log_softmax mean negative norm radians rcbrt reciprocal relu rsqrt sigmoid sin sinh softmax sqrt
    square sum take tan tanh transpose where
"""


def slopes(case, values, heads, create_graph):
    """The arrays that have gradients, the heads among them; and the first derivatives."""
    mx.random.seed(0)
    arrays = [mx.nd.array(each, dtype=each.dtype) for each in values]
    varied = [array for array, draw in zip(arrays, case.inputs) if not draw.exact]
    heads = [mx.nd.array(each, dtype=each.dtype) for each in heads]
    for each in (*varied, *heads):
        each.attach_grad()
    outputs = invoke(case.op, arrays, dict(case.attributes))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    if not heads:
        return [each.asnumpy() for each in outputs], varied
    return [*varied, *heads], mx.autograd.grad(outputs, varied, heads, create_graph=create_graph)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_gradient_has_a_gradient(case):
    rng, values = np.random.default_rng(0), case.arrays("float64")
    with mx.autograd.record(case.is_train):
        outputs, varied = slopes(case, values, [], False)
        if not varied or not all(each.dtype == np.float64 for each in outputs):
            pytest.skip("It has no gradient in float64.")
        heads = [rng.normal(size=each.shape) for each in outputs]
        leaves, found = slopes(case, values, heads, True)
        weights = [rng.normal(size=each.shape) for each in found]
        total = sum((each * mx.nd.array(weight, dtype="float64")).sum() for each, weight in zip(found, weights))
    try:
        total.backward()
    except mx.MXNetError as error:
        assert f"higher-order gradient of {OPERATORS[case.op].name}" in str(error) and case.op not in PROMISED.split()
        return
    ways = [rng.normal(size=each.shape) for each in leaves]

    def moved(step):
        shifts = (step * way for way in ways)
        given = [each if draw.exact else each + next(shifts) for each, draw in zip(values, case.inputs)]
        with mx.autograd.record(case.is_train):
            first = slopes(case, given, [each + next(shifts) for each in heads], False)[1]
        return sum((each.asnumpy() * weight).sum() for each, weight in zip(first, weights))

    assert total.asscalar() == pytest.approx(moved(0), 1e-6, 1e-9, nan_ok=True)
    ours = sum((each.grad.asnumpy() * way).sum() for each, way in zip(leaves, ways) if each.grad is not None)
    assert ours == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-4, 1e-6, nan_ok=True)
