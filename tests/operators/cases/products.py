from tests.operators.case import Case

CASES = [
    Case("dot", (3,), (3,)),
    Case("dot", (2, 3), (3,)),
    Case("dot", (3,), (3, 2)),
    Case("dot", (2, 3), (3, 4)),
    Case("dot", (3, 2), (3, 4), transpose_a=True),
    Case("dot", (2, 3), (4, 3), transpose_b=True),
    Case("dot", (2, 4, 3), (3, 5, 2), forward_stype="default"),
    Case("dot", (3, 2, 4), (5, 2, 3), transpose_a=True, transpose_b=True),
    Case("batch_dot", (2, 3, 4), (2, 4, 5)),
    Case("batch_dot", (2, 4, 3), (2, 4, 5), transpose_a=True),
    Case("batch_dot", (2, 3, 4), (2, 5, 4), transpose_b=True),
    Case("batch_dot", (2, 2, 4, 3), (2, 2, 5, 4), transpose_a=True, transpose_b=True),
]
