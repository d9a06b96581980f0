from tests.operators.case import Case, given

CASES = [
    Case("broadcast_to", (1, 3, 1), shape=(2, 3, 4)),
    Case("broadcast_to", (2, 1), shape=(0, 3)),
    Case("broadcast_to", (2, 3), shape=(2, 3)),
    Case("broadcast_axis", (2, 1, 1), axis=1, size=3),
    Case("broadcast_axes", (1, 3, 1), axis=(0, 2), size=(2, 4)),
    Case("broadcast_axis", (2, 1), axis=-1, size=3).differs("MXNet refuses a negative axis."),
    Case("broadcast_like", (1, 3), (4, 3)),
    Case("broadcast_like", (1, 3, 1), (4, 2), lhs_axes=(0, -1), rhs_axes=(1, 0)),
    Case("broadcast_like", (1,), given([1, 2, 3], "int32")),
]
