from tests.operators.case import Case, given

CASES = [
    Case("_contrib_quadratic", (2, 3), a=2, b=-1, c=3),
    Case("_contrib_div_sqrt_dim", (2, 3)),
    Case("_contrib_gradientmultiplier", (2, 3), scalar=1),
    Case("_contrib_round_ste", given([-1.5, 0.4, 2.5])),
    Case("_contrib_sign_ste", given([-1.5, 0, 2.5])),
]
