import math

from tests.operators.case import Case, given

HOLES = given([[2, math.nan, 3], [math.nan, math.nan, math.nan]])
TIED = given([[1, 3, 3, 1], [2, 2, 2, 2]])
SIGNED = given([[-7, -2, 0], [3, 7, 1]], "int32")
CHOICES = [{}, {"axis": 1}, {"axis": (-1, 0), "keepdims": True}, {"axis": 1, "exclude": True}]

CASES = [
    *(
        Case(name, (2, 3, 2), **choice)
        for name in ("sum", "mean", "prod", "nansum", "nanprod", "max", "min")
        for choice in CHOICES
    ),
    Case("sum", (2, 3), keepdims=True),
    Case("sum", (2, 3), axis=(), exclude=True),
    Case("sum", (2, 3), axis=(0, 1), exclude=True),
    Case("prod", (2, 3), axis=(0, 1), exclude=True),
    Case("sum_axis", (4,), axis=0),
    Case("max_axis", (2, 3), axis=None),
    Case("min_axis", (2, 3), axis=-1),
    *(Case(name, HOLES, axis=1) for name in ("nansum", "nanprod", "max")),
    *(Case(name, SIGNED, axis=1) for name in ("sum", "mean", "prod", "min", "argmax")),
    Case("sum", given([200, 100], "uint8")),
    Case("norm", (2, 3, 4)),
    Case("norm", (2, 3, 4), axis=1, keepdims=True),
    Case("norm", (2, 3, 4), ord=1, axis=(0, 2)),
    Case("norm", (2, 3), ord=1),
    Case("norm", given([3e30, 4e30], "float32")).within(1e-6),
    Case("norm", given([[3, 4]], "float16"), axis=1, out_dtype="float32").differs("MXNet fails with out_dtype."),
    *(Case(name, (2, 3, 4), axis=-2) for name in ("argmax", "argmin")),
    *(Case(name, TIED, axis=1, keepdims=True) for name in ("argmax", "argmin")),
    Case("argmax", (2, 3)),
    Case("argmin", (2, 3), keepdims=True),
    Case("argmax", (5,), axis=0),
    Case("argmax_channel", TIED),
    Case("argmax_channel", given([[[1, 5], [2, 4], [3, 0]]])),
]
