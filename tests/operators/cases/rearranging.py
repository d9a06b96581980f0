from tests.operators.case import Case

CASES = [
    Case("transpose", (2, 3, 4)),
    Case("transpose", (2, 3, 4), axes=(1, 2, 0)),
    Case("SwapAxis", (2, 3, 4), dim1=0, dim2=2),
    Case("swapaxes", (2, 3, 4), dim1=-1, dim2=1),
    Case("reshape_like", (2, 6), (3, 4)),
    Case("reshape_like", (6, 5), (7, 2, 3), lhs_begin=0, lhs_end=1, rhs_begin=1),
    Case("reshape_like", (2, 3, 4), (12, 5), lhs_begin=-2, rhs_end=-1),
    Case("tile", (2, 3), reps=(2, 3)),
    Case("tile", (2, 3), reps=2),
    Case("tile", (2, 3), reps=(2, 1, 2)),
    Case("repeat", (2, 3), repeats=2),
    Case("repeat", (2, 3, 2), repeats=3, axis=-2),
    Case("reverse", (2, 3, 4), axis=(0, 2)),
    Case("flip", (2, 3), axis=1),
    Case("Pad", (2, 2, 3, 4), mode="constant", pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5),
    *(Case("pad", (2, 2, 3, 4), mode=mode, pad_width=(0, 0, 0, 0, 2, 2, 0, 3)) for mode in ("edge", "reflect")),
    *(
        Case("Pad", (1, 2, 2, 3, 3), mode=mode, pad_width=(0, 0, 0, 0, 1, 0, 1, 2, 2, 1))
        for mode in ("constant", "edge", "reflect")
    ),
    Case("depth_to_space", (2, 8, 2, 3), block_size=2),
    Case("space_to_depth", (2, 2, 3, 6), block_size=3),
    Case("diag", (3,)),
    Case("diag", (3,), k=-2),
    Case("diag", (3, 4), k=2),
    Case("diag", (4, 2, 3), k=-1, axis1=-1, axis2=0),
]
