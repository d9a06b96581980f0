from tests.operators.case import Case, given

TIED = given([[1, 3, 3, 1, 3], [2, 2, 0, 2, 0]])

CASES = [
    Case("sort", (2, 3, 4), axis=-1),
    Case("sort", (2, 3, 4), axis=1, is_ascend=False),
    Case("sort", (2, 3)).differs("MXNet's backward fails unless the axis is given."),
    Case("sort", (2, 3), axis=None),
    Case("sort", given([0, 200, 3], "uint8"), is_ascend=False),
    Case("argsort", (2, 3, 4)),
    Case("argsort", (2, 3, 4), axis=0, is_ascend=False, dtype="int32"),
    Case("argsort", (2, 3), axis=None),
    *(Case("argsort", TIED, is_ascend=ascending) for ascending in (True, False)),
    Case("topk", (2, 5)),
    Case("topk", (2, 5), k=0, ret_typ="value"),
    Case("topk", (2, 5), k=2, ret_typ="both", dtype="int32", is_ascend=True),
    *(
        Case("topk", (2, 4, 3), axis=axis, k=2, ret_typ=kind)
        for kind in ("indices", "value", "mask", "both")
        for axis in (1, None)
    ),
    *(Case("topk", TIED, k=2, ret_typ=kind) for kind in ("indices", "mask")),
    Case("topk", TIED, k=4, is_ascend=True),
]
