from tests.operators.case import Case, given

FLOAT32_ONLY = "MXNet's oneDNN build cannot run it on these dtypes"

CASES = [
    Case("amp_multicast", (2, 3), (4,), num_outputs=2),
    Case("amp_multicast", given([1, 2], "float64"), given([3]), num_outputs=2).differs(FLOAT32_ONLY),
    Case("amp_multicast", given([1, 2], "float64"), given([3]), num_outputs=2, cast_narrow=True).differs(FLOAT32_ONLY),
]
