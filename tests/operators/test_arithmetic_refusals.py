import re

import pytest

import oarlock_mx as mx
from oarlock_mx.ndarray.ndarray import invoke
from tests.operators.case import Case

REFUSALS = [
    (Case("_zeros", shape=(2, -1)), "no length may be negative, but shape=(2, -1)"),
    (Case("_full", shape=(2,)), "the attribute 'value' is required"),
    (Case("_arange", start=0, stop=3, step=0), "steps of 0.0 do not lead from 0.0 to 3.0"),
    (Case("_arange", start=5, stop=2), "steps of 1.0 do not lead from 5.0 to 2.0"),
    (Case("_arange", start=3, repeat=0), "repeat must be at least 1"),
    (Case("_linspace", start=0, stop=1, num=0), "num must be at least 1"),
    (Case("elemwise_add", (2, 3), (1, 3)), "one shape, but they have (2, 3) and (1, 3). The broadcast_ operators"),
    (Case("broadcast_mul", (2, 3), (2,)), "shapes (2, 3) and (2,) do not broadcast"),
    (Case("add_n", (2,), (2,), (3,)), "one shape, but they have (2,), (2,), (3,)"),
    (Case("add_n"), "it needs at least one input"),
    (Case("clip", (2,), a_min=0), "the attribute 'a_max' is required"),
    (Case("clip", (2,), a_min=1, a_max=0), "a_min must not exceed a_max"),
    (Case("smooth_l1", (2,), scalar=0), "scalar must not be 0"),
    (Case("where", (3,), (2, 3), (2, 3)), "condition must have the shape of x, (2, 3), or one value a row"),
    (Case("where", (2,), (2, 3), (2, 1)), "x and y must have one shape, but they have (2, 3) and (2, 1)"),
    (Case("Cast", (2,), dtype="complex64"), "dtype=complex64 is not valid"),
    (Case("sum", (2, 3), axis=2), "axis 2 is out of range"),
    (Case("mean", (2, 3), axis=(1, -1)), "an axis may be named only once"),
    (Case("norm", (2, 3), ord=3), "ord=3 is not valid: it must be one of 1, 2"),
    (Case("argmax_channel", (3,)), "axis 1 is out of range"),
    (Case("broadcast_to", (2, 1), shape=(4, 3)), "only axes of length 1 can be broadcast, so (2, 1) cannot become"),
    (Case("broadcast_to", (3,), shape=(2, 3)), "keeps the number of dimensions"),
    (Case("broadcast_axis", (1, 1), axis=(0, 1), size=2), "each axis needs one size"),
    (Case("broadcast_like", (1, 1), (2, 3), lhs_axes=0), "must pair up one or more axes"),
    (Case("topk", (2, 3), k=4), "k=4 is more than the 3 values to choose from in (2, 3)"),
    (Case("topk", (2, 3), ret_typ="values"), "ret_typ=values is not valid"),
    (Case("topk", (257,), dtype="uint8"), "uint8 cannot hold every index of an axis of length 257"),
    (Case("argsort", (2050,), dtype="float16"), "float16 cannot hold every index"),
    (Case("uniform", dtype="int32"), "it draws floats, so dtype cannot be int32"),
    (Case("normal", scale=-1), "scale is a standard deviation and cannot be negative"),
    (Case("random_randint", low=2, high=2), "low must be less than high"),
    (Case("random_randint", low=0, high=2**40), "too wide for int32"),
    (Case("random_randint", low=0, high=2, dtype="float32"), "it draws integers"),
    (Case("sample_uniform", (2,), (3,)), "one shape, but they have (2,), (3,)"),
    (Case("sample_multinomial", (300,), dtype="uint8"), "uint8 cannot hold every index"),
]


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=[repr(case) for case, _ in REFUSALS])
def test_refusal(case, message):
    with pytest.raises(mx.MXNetError, match=re.escape(message)):
        invoke(case.op, [mx.nd.array(array) for array in case.arrays("float32")], dict(case.attributes))
