from tests.operators.case import Case, given, indices, spread

CASES = [
    *(
        case
        for op in ("softmax", "softmin", "log_softmax")
        for case in (
            Case(op, (3, 4)),
            Case(op, (2, 3, 4), axis=1),
            Case(op, (2, 3, 4), axis=0, temperature=2.5),
            Case(op, (3, 4), dtype="float64"),
            Case(op, spread((5,), -200, 200)),
        )
    ),
    Case("softmax", (3, 4), given([1, 4, 0], "int32"), use_length=True),
    Case("softmax", (2, 4, 3), indices((2, 3), 5, 1, "int32"), axis=1, use_length=True),
    Case("SoftmaxActivation", (3, 4)),
    Case("SoftmaxActivation", (2, 3, 4, 2), mode="channel"),
    Case("SoftmaxActivation", (2, 3, 4)).differs("MXNet's gradient sums along the wrong axis"),
    Case("softmax_cross_entropy", (3, 4), indices((3,), 4)),
]
