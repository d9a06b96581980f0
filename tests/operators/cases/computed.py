import numpy as np

from oarlock_engine.operators.shape.computed import Constant
from tests.operators.case import Case, given

LIKE = given(np.zeros((2, 3)))
CASES = [
    case.without_symbol("only imported models have it")
    for case in (
        Case("_reshape_by", (4, 3), LIKE, formulas="x1[1], x0[0] // x1[0], x1[0]"),
        Case("_broadcast_by", (1, 4, 1), LIKE, formulas="x1[0], 1, min(x1[1], 8)"),
        Case("_slice_by", (5, 6), LIKE, formulas="None, x1[1], 1, -x1[0], None, -2"),
        Case("_values_by", (2, 3), formulas="x0[0] * 2, floor(x0[1] / 2)"),
        Case("_arange_by", (2, 3), formulas="x0[0] + x0[1]", dtype="float32"),
        Case("_constant", shape=(2, 2), data=Constant.packed(np.arange(4, dtype="float32"))),
    )
]
