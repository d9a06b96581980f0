from tests.operators.case import Case

CASES = [
    Case("_contrib_interleaved_matmul_selfatt_qk", (3, 2, 12), heads=2),
    Case("_contrib_interleaved_matmul_selfatt_valatt", (3, 2, 12), (4, 3, 3), heads=2),
    Case("_contrib_interleaved_matmul_encdec_qk", (5, 2, 4), (3, 2, 8), heads=2),
    Case("_contrib_interleaved_matmul_encdec_valatt", (3, 2, 8), (4, 5, 3), heads=2),
]
