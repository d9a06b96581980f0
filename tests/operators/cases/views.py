from tests.operators.case import Case

CASES = [
    Case("identity", (2, 3)),
    Case("BlockGrad", (2, 3)).loss(lambda data: 0.0),
    Case("Flatten", (2, 3, 4)),
    Case("Flatten", (5,)),
    Case("expand_dims", (2, 3), axis=-1),
    Case("expand_dims", (2, 3), axis=1),
    Case("squeeze", (1, 3, 1)),
    Case("squeeze", (1, 1)),
    Case("squeeze", (1, 3, 1), axis=(-1,)),
    Case("Reshape", (2, 3, 4), shape=(4, 0, -1)),
    Case("Reshape", (2, 3, 4), shape=(-3, -2)),
    Case("Reshape", (2, 3, 4), shape=(0, -2, 1, 1)),
    Case("Reshape", (2, 6, 4), shape=(0, -4, -1, 3, 0)),
    Case("Reshape", (10, 5, 4), shape=(-1, 0), reverse=True),
    Case("Reshape", (2, 3, 4), target_shape=(4, 0)),
]
