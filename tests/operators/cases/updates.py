from tests.operators.case import Case, Draw, positive, spread

NO_SYMBOL = "MXNet has no symbol for it; test_updates.py compares the NDArray function"
COMMON = {"lr": 0.1, "wd": 0.3, "rescale_grad": 0.7}


def step(name, states, **attributes):
    """`states` has "+" for each that must be positive, and "-" for each other."""
    draws = [spread((2, 3)), spread((2, 3))]
    draws += [positive((2, 3)) if state == "+" else spread((2, 3), -0.4, 0.4) for state in states]
    inputs = [Draw(lambda rng, draw=draw: draw.make(rng).astype("float32"), exact=True) for draw in draws]
    return Case(name, *inputs, **COMMON | attributes).differs(NO_SYMBOL)


CASES = [
    step("sgd_update", ""),
    step("sgd_update", "", clip_gradient=0.5),
    step("mp_sgd_update", "-", clip_gradient=0.5),
    step("sgd_mom_update", "-", momentum=0.9, clip_gradient=0.5),
    step("mp_sgd_mom_update", "--", momentum=0.9),
    step("nag_mom_update", "-", momentum=0.9, clip_gradient=0.5),
    # Without decay, which MXNet takes from the master weight after it has changed it.
    step("mp_nag_mom_update", "--", momentum=0.9, wd=0),
    step("signsgd_update", ""),
    step("signum_update", "-", momentum=0.9, wd_lh=0.2, clip_gradient=0.5),
    step("adam_update", "-+", clip_gradient=0.5),
    step("rmsprop_update", "+", clip_gradient=0.5, clip_weights=1),
    step("rmspropalex_update", "+--", clip_gradient=0.5, clip_weights=1),
    step("ftrl_update", "-+", lamda1=0.5, clip_gradient=0.5),
    step("ftml_update", "++-", t=3, clip_grad=0.5),
]
