from tests.operators.case import Case, given, positive

TIED = given([[0, 1, 2], [0, 0.5, -1]]), given([[0, 1, 0], [2, 0.75, -1]])
SIGNED = given([-7, -2, 1, 3, 7], "int32"), given([2, -3, 4, -2, 3], "int32")
BYTES = given([0, 3, 200], "uint8")
TESTS = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"

CASES = [
    *(Case(f"elemwise_{name}", (2, 3), (2, 3)) for name in ("add", "sub", "mul", "div")),
    *(Case(f"_{name}", (2, 3), (2, 3)) for name in ("mod", "maximum", "minimum", "hypot")),
    Case("_power", positive((2, 3)), (2, 3)),
    *(
        Case(f"broadcast_{name}", (2, 1, 4), (3, 1))
        for name in ("add", "sub", "mul", "div", "mod", "maximum", "minimum", "hypot")
    ),
    Case("broadcast_power", positive((3, 1)), (2, 1, 4)),
    Case("broadcast_plus", (1,), (2, 3)),
    Case("broadcast_minus", (2, 3), (2, 3)),
    *(
        Case(f"_{name}_scalar", (2, 3), scalar=0.7)
        for name in ("plus", "minus", "rminus", "mul", "div", "rdiv", "mod", "rmod", "rpower", "maximum", "minimum")
    ),
    Case("_hypot_scalar", (2, 3), scalar=-1.5),
    Case("_power_scalar", positive((2, 3)), scalar=-0.7),
    Case("_power_scalar", (2, 3), scalar=3),
    Case("_mod_scalar", (2, 3), scalar=-0.7),
    Case("_mod_scalar", given([1.5, -2]), scalar=0),
    Case("_mul_scalar", (2, 3), scalar=2, is_int=True),
    Case("_mul_scalar", (2, 3), scalar=2.5, is_int=False),
    *(Case(f"_{name}", *TIED) for name in TESTS.split()),
    *(Case(f"broadcast_{name}", TIED[0], given([[0], [0.5]])) for name in TESTS.split()),
    *(Case(f"_{name}_scalar", TIED[0], scalar=scalar) for name in TESTS.split() for scalar in (0, 0.5)),
    Case("broadcast_greater", (2, 3), (1, 3)),
    Case("_lesser_scalar", (2, 3), scalar=0.1),
    *(Case(f"broadcast_{name}", *SIGNED) for name in ("div", "mod", "power", "hypot", "lesser")),
    *(Case(f"_{name}_scalar", SIGNED[0], scalar=2) for name in ("mul", "div", "rdiv", "mod", "rpower", "greater")),
    *(
        Case(f"_{name}_scalar", SIGNED[0], scalar=1.5).differs("MXNet cuts off the fraction")
        for name in ("mul", "lesser")
    ),
    Case("_div_scalar", SIGNED[0], scalar=2.5, is_int=False),
    Case("_plus_scalar", BYTES, scalar=100),
    Case("_mul_scalar", BYTES, scalar=-1),
    Case("add_n", (2, 3)),
    Case("add_n", (2, 3), (2, 3), (2, 3)),
    Case("ElementWiseSum", (4,), (4,)),
]
