import numpy as np

from tests.operators.case import Case, given

VALUES = given([[0, 0.5, 1, 2], [3, 4, 4.5, -1]])
NO_AXES = "MXNet's answer has no axes"

CASES = [
    Case("cumsum", (2, 3)),
    Case("cumsum", (2, 3, 2), axis=1),
    Case("cumsum", given([1, 2, 3], "int32"), dtype="float64"),
    Case("moments", (2, 3, 4), axes=(0, 2)),
    Case("moments", (2, 3), axes=(0, 1), keepdims=True),
    Case("_histogram", VALUES, bin_cnt=4, range=(0, 4)),
    Case("_histogram", VALUES, given([0, 1, 2.5, 5])),
    Case("all_finite", VALUES),
    Case("multi_all_finite", VALUES, given([1, np.inf]), num_arrays=2),
    Case("_contrib_allclose", VALUES, VALUES).differs(NO_AXES),
    Case("_contrib_allclose", given([1, 2]), given([1, 2.1]), rtol=0.01).differs(NO_AXES),
]
