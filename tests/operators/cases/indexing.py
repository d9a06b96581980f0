from tests.operators.case import Case, given, indices

OUT_OF_RANGE = given([-1, 7, 1.7, -5])

CASES = [
    Case("Embedding", indices((3, 4), 5), (5, 2), input_dim=5, output_dim=2),
    Case("Embedding", indices((6,), 4, dtype="int32"), (4, 3), input_dim=4, output_dim=3),
    Case("Embedding", OUT_OF_RANGE, (3, 2), input_dim=3, output_dim=2),
    Case("take", (4, 3), indices((2, 3), 4)),
    Case("take", (2, 4, 3), indices((2, 3), 4, dtype="int64"), axis=1),
    Case("take", (2, 3), indices((5,), 3), axis=-1, mode="raise"),
    Case("take", (3, 2), OUT_OF_RANGE, mode="clip"),
    Case("take", (3, 2), OUT_OF_RANGE, mode="wrap"),
    Case("batch_take", given([[1, 2], [3, 4], [5, 6]]), given([-1, 5, 1], "int32")),
    Case("batch_take", (2, 3, 4), indices((2, 3), 4, dtype="int32")).differs("MXNet gives it no gradient"),
    Case("pick", (3, 4), indices((3,), 4)),
    Case("pick", (2, 4, 3), indices((2, 3), 4), axis=1, keepdims=True),
    Case("pick", (4, 3), indices((1, 3), 4, dtype="int32"), axis=0),
    Case("pick", (4,), given([2]), axis=0),
    Case("pick", (4, 3), OUT_OF_RANGE, mode="clip"),
    Case("pick", (4, 3), OUT_OF_RANGE, mode="wrap"),
    Case("one_hot", OUT_OF_RANGE, depth=3),
    Case("one_hot", indices((2, 3), 4, dtype="int32"), depth=4, on_value=8, off_value=-1, dtype="int32"),
    Case("gather_nd", (3, 4), indices((2, 9), 3)),
    Case("gather_nd", (3, 4, 2), indices((2, 2, 3), 3, dtype="int32")),
    Case("gather_nd", given([[1, 2], [3, 4], [5, 6]]), given([[-1, 1], [0, -2]])),
    Case("gather_nd", (3, 2), given([[-1, 1], [0, -2]])).differs("MXNet's backward writes out of bounds"),
    Case("_backward_gather_nd", (3,), given([[1, 1, 0], [2, 2, 0]]), shape=(2, 3)),
    Case("_scatter_set_nd", (4, 3), (2, 3), given([[3, 0]], "int32"), shape=(4, 3)).differs(
        "MXNet gives it no gradient"
    ),
    Case("scatter_nd", (3,), given([[1, 1, 0], [0, 1, 2]]), shape=(2, 3)),
    Case("scatter_nd", (2, 3), given([[3, 0]], "int32"), shape=(4, 3)),
]
