from tests.operators.case import Case, given, indices, positive, spread

ANYWHERE = """
    abs negative square reciprocal sign round rint ceil floor trunc fix cbrt rcbrt exp expm1 sin cos arctan sinh cosh
    tanh arcsinh degrees radians erf sigmoid softsign relu hard_sigmoid
"""
POSITIVE = "sqrt rsqrt log log2 log10 log1p gamma gammaln"
WITHIN_ONE = "tan arcsin arccos arctanh erfinv"
HALVES = given([-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.5, 8388609])
SIGNED = given([-7, -2, 0, 3, 7], "int32")

CASES = [
    *(Case(name, (2, 3)) for name in ANYWHERE.split()),
    *(Case(name, positive((2, 3))) for name in POSITIVE.split()),
    *(Case(name, spread((2, 3), -0.9, 0.9)) for name in WITHIN_ONE.split()),
    Case("arccosh", spread((2, 3), 1.2, 3)),
    Case("gammaln", spread((4,), -0.9, -0.1)),
    *(Case(name, HALVES).within(1e-9) for name in ("round", "rint", "fix", "sign", "logical_not")),
    *(Case(name, SIGNED) for name in ("abs", "negative", "square", "sign", "relu", "exp", "round", "logical_not")),
    Case("sqrt", given([0, 99, 255], "uint8")),
    Case("sigmoid", given([-200, 200])),
    Case("hard_sigmoid", (3, 4), alpha=0.6, beta=0.3),
    Case("clip", (3, 4), a_min=-1, a_max=0.5),
    Case("clip", SIGNED, a_min=-1.5, a_max=2.5),
    Case("smooth_l1", (3, 4), scalar=1),
    Case("smooth_l1", spread((3, 4), -0.5, 0.5), scalar=2),
    Case("where", indices((3, 4), 2, low=-1), (3, 4), (3, 4)),
    Case("where", given([1, 0, 2], "int32"), (3, 3, 2), (3, 3, 2)),
    Case("Cast", (2, 3), dtype="float64"),
    Case("Cast", given([0.1, -2.5, 1000]), dtype="float16"),
    Case("cast", given([-2.7, -0.5, 1.9]), dtype="int32"),
    Case("Cast", given([0, 255], "uint8"), dtype="float32"),
    Case("amp_cast", given([0.1, -2.5]), dtype="float16"),
    Case("amp_cast", SIGNED, dtype="float16"),
]
