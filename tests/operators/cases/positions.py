from tests.operators.case import Case, given

GRID = given([[[1, 2, 3], [4, 5, 6]]])

CASES = [
    Case("ravel_multi_index", given([[0, 2, 1], [3, 0, 2]]), shape=(3, 4)),
    Case("unravel_index", given([0, 7, 23], "int32"), shape=(2, 3, 4)),
    Case("unravel_index", given([5, 31]), shape=(-1, 4)),
    Case("_contrib_index_array", GRID),
    Case("_contrib_index_array", GRID, axes=(-1, 1)),
    Case("_contrib_arange_like", GRID, start=2, step=0.5, repeat=2),
    Case("_contrib_arange_like", GRID, axis=-1),
    Case("_contrib_index_copy", (4, 2), given([3, 1], "int64"), (2, 2)),
    Case("_split_v2", (2, 5), indices=(0, 1, 3)),
    Case("_split_v2", (2, 3), indices=(), sections=2, axis=0, squeeze_axis=True),
]
