from tests.operators.case import Case, Draw, given, positive, spread

NO_SYMBOL = "MXNet has no symbol for it; test_updates.py compares the NDArray function"
COMMON = {"lr": 0.1, "wd": 0.3, "rescale_grad": 0.7}
SCALED = {"rescale_grad": 0.7, "clip_gradient": 0.5}
RATES = {"lrs": (0.1, 0.2), "wds": (0.3, 0)}
LAMB = {"learning_rates": (0.1, 0.2), "wds": (0.3, 0), "step_count": (1, 4), "num_tensors": 2}
SGD_KINDS = [(mp, *kind) for mp in ("", "mp_") for kind in (("", {}), ("mom_", {"momentum": 0.9}))]


def exactly(name, *inputs, **attributes):
    draws = Case(name, *inputs).inputs
    inputs = [Draw(lambda rng, draw=draw: draw.make(rng).astype("float32"), exact=True) for draw in draws]
    return Case(name, *inputs, **attributes).without_symbol(NO_SYMBOL)


def weight(states, shape=(2, 3)):
    """With its gradient and states. `states` has "+" for each that must be positive, and "-" for each other."""
    return [shape, shape, *(positive(shape) if state == "+" else spread(shape, -0.4, 0.4) for state in states)]


def step(name, states, **attributes):
    return exactly(name, *weight(states), **COMMON | attributes)


def several(name, states, *shared, **attributes):
    return exactly(name, *weight(states), *weight(states, (4,)), *shared, num_weights=2, **attributes)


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
    step("_sparse_adagrad_update", "+", clip_gradient=0.5, wd=0),
    step("rmsprop_update", "+", clip_gradient=0.5, clip_weights=1),
    step("rmspropalex_update", "+--", clip_gradient=0.5, clip_weights=1),
    step("ftrl_update", "-+", lamda1=0.5, clip_gradient=0.5),
    step("ftml_update", "++-", t=3, clip_grad=0.5),
    exactly("_contrib_group_adagrad_update", (2, 3), (2, 3), positive((2, 1)), lr=0.1, **SCALED),
    *(
        several(f"multi_{mp}sgd_{mom}update", "-" * bool(mom) + "-" * bool(mp), **RATES, **SCALED, **momentum)
        for mp, mom, momentum in SGD_KINDS
    ),
    *(
        several(f"preloaded_multi_{mp}sgd_{mom}update", "-" * bool(mom) + "-" * bool(mp), (2,), (2,), **momentum)
        for mp, mom, momentum in SGD_KINDS
    ),
    exactly("_adamw_update", *weight("-+"), given([0.7]), lr=0.1, eta=0.6, wd=0.3, clip_gradient=0.5),
    exactly("_mp_adamw_update", *weight("-+-"), given([0.7]), lr=0.1, eta=0.6, wd=0.3, beta1=0.5),
    several("_multi_adamw_update", "-+", given([0.7]), **RATES, etas=(0.6, 1), clip_gradient=0.5),
    several("_multi_mp_adamw_update", "-+-", given([0.7]), **RATES, etas=(0.6, 1), beta2=0.5),
    exactly("lamb_update_phase1", *weight("-+"), t=3, wd=0.3, **SCALED),
    exactly("mp_lamb_update_phase1", *weight("-+-"), t=3, wd=0.3, bias_correction=False),
    exactly("lamb_update_phase2", *weight(""), given([3]), given([2]), lr=0.1, upper_bound=2.5),
    exactly("lamb_update_phase2", *weight(""), given([0]), given([2]), lr=0.1),
    exactly("mp_lamb_update_phase2", *weight(""), given([3]), given([2]), (2, 3), lr=0.1, lower_bound=4),
    exactly("_multi_lamb_update", *weight("-+"), *weight("-+", (4,)), **LAMB, **SCALED, upper_bound=2.5),
    exactly("_multi_mp_lamb_update", *weight("-+-"), *weight("-+-", (4,)), **LAMB, bias_correction=False),
    exactly("multi_sum_sq", (2, 3), (4,), num_arrays=2),
    exactly("multi_lars", (3,), given([0, 2, 3]), given([1, 0, 2]), positive((3,)), eta=0.2, eps=0.1, rescale_grad=0.7),
]
