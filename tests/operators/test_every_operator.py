"""The checks that every operator passes, on each device."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends.chains import FORMULAS
from oarlock_engine.backends.cpu import compiling
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx.ndarray.ndarray import invoke
from tests.operators.case import all_cases
from tests.operators.running import arguments_of, run_case, run_eagerly
from tests.support.compare import assert_close

CASES = all_cases()

_COMPARISONS = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"
_DISTRIBUTIONS = "uniform normal exponential gamma poisson negative_binomial generalized_negative_binomial"
_OTHERS = """
    BlockGrad sign logical_not round rint ceil floor trunc fix argmax argmax_channel argmin argsort one_hot
    ones_like zeros_like shape_array size_array all_finite multi_all_finite _histogram _shuffle
    _ravel_multi_index _unravel_index _contrib_allclose _contrib_arange_like _contrib_index_array
    _contrib_MultiBoxDetection _contrib_MultiBoxPrior _contrib_MultiBoxTarget _contrib_MultiProposal _contrib_Proposal
    _contrib_bipartite_matching _contrib_box_decode _contrib_box_encode _contrib_box_iou
    adam_update ftml_update ftrl_update mp_nag_mom_update mp_sgd_mom_update mp_sgd_update nag_mom_update
    rmsprop_update rmspropalex_update sgd_mom_update sgd_update signsgd_update signum_update
    _adamw_update _mp_adamw_update _multi_adamw_update _multi_mp_adamw_update _multi_lamb_update _multi_mp_lamb_update
    lamb_update_phase1 lamb_update_phase2 mp_lamb_update_phase1 mp_lamb_update_phase2 _contrib_group_adagrad_update
    multi_lars multi_sum_sq _values_by _arange_by _sparse_adagrad_update _contrib_getnnz
    MultiProposal MultiProposalTarget ProposalTarget _contrib_GenAnchor _contrib_GenProposalRetina _contrib_Proposal_v3
"""
NO_GRADIENT = {
    *(form.format(name) for name in _COMPARISONS.split() for form in ("_{}", "broadcast_{}", "_{}_scalar")),
    *(form.format(name) for name in _DISTRIBUTIONS.split() for form in ("_sample_{}", "_random_{}_like")),
    *(f"{a}multi_{b}sgd_{c}update" for a in ("", "preloaded_") for b in ("", "mp_") for c in ("", "mom_")),
    *_OTHERS.split(),
}
# These round their input and still pass the gradient on, so finite differences do not apply.
STRAIGHT_THROUGH = {"_contrib_round_ste", "_contrib_sign_ste", "amp_cast"}


def cases_where(holds):
    return pytest.mark.parametrize("case", [case for case in CASES if holds(case)], ids=repr)


def name_of(case):
    return OPERATORS[case.op].name


def is_differentiated(case):
    return name_of(case) not in NO_GRADIENT | STRAIGHT_THROUGH and not all(draw.exact for draw in case.inputs)


def with_every_gradient(case):
    op, arrays, attributes, is_train, _ = arguments_of(case, "float32")
    return op, arrays, attributes, is_train, [True] * len(arrays)


every_case = cases_where(lambda case: True)


def test_every_operator_has_a_case():
    untested = set(OPERATORS.values()) - {OPERATORS[case.op] for case in CASES}
    assert sorted(operator.name for operator in untested) == [
        "Custom",
        "_cond",
        "_contrib_boolean_mask",
        "_foreach",
        "_np_call",
        "_while_loop",
    ]


def test_every_operator_with_inputs_has_a_gradient_that_is_checked_or_is_listed():
    checked = set()
    for case in filter(is_differentiated, CASES):
        if name_of(case) not in checked:
            gradients = run_case(mx, *arguments_of(case, "float64"))["grads"]
            if any(gradient.any() for gradient in gradients.values()):
                checked.add(name_of(case))
    assert {name_of(case) for case in CASES if case.inputs} - checked == NO_GRADIENT | STRAIGHT_THROUGH


@cases_where(lambda case: name_of(case) in NO_GRADIENT)
def test_an_operator_with_no_gradient_gives_zeros(case, ctx):
    for run in (run_case, run_eagerly):
        gradients = run(mx, *with_every_gradient(case))["grads"]
        assert gradients
        assert [name for name, gradient in gradients.items() if gradient.any()] == []


@cases_where(lambda case: name_of(case) in STRAIGHT_THROUGH)
def test_rounding_passes_the_gradient_straight_through(case, ctx):
    planned, eager = (run(mx, *with_every_gradient(case)) for run in (run_case, run_eagerly))
    for result in (planned, eager):
        assert_close(result["grads"]["in0"], planned["heads"][0], 0, dtypes=False)


@cases_where(is_differentiated)
def test_gradient_matches_finite_differences(case, ctx):
    op, arrays, attributes, is_train, wanted = arguments_of(case, "float64")
    result = run_case(mx, op, arrays, attributes, is_train, wanted)
    assert result["grads"]

    def objective(inputs):
        if case.objective:
            return case.objective(*inputs)
        outputs = run_case(mx, op, inputs, attributes, is_train, [])["outputs"]
        return sum(np.sum(output.astype(np.float64) * head) for output, head in zip(outputs, result["heads"]))

    # A few random directions test every element at once, for two runs each.
    rng, step = np.random.default_rng(0), 1e-6
    for name, gradient in result["grads"].items():
        index = int(name.removeprefix("in"))
        for _ in range(2):
            direction = rng.uniform(-1, 1, gradient.shape)
            direction = direction + direction.swapaxes(-1, -2) if case.is_symmetric else direction
            above, below = (
                [*arrays[:index], arrays[index] + s * direction, *arrays[index + 1 :]] for s in (step, -step)
            )
            numeric = (objective(above) - objective(below)) / (2 * step)
            assert np.sum(gradient * direction) == pytest.approx(numeric, rel=1e-5, abs=1e-6), name


@every_case
def test_float32_matches_float64(case, ctx):
    """float64 always takes the portable kernel, so this also holds each tuned kernel to it."""
    single, double = (run_case(mx, *arguments_of(case, dtype)) for dtype in ("float32", "float64"))
    assert_close(single, double, case.tolerance, dtypes=False)


@cases_where(is_differentiated)
def test_adding_twice_gives_twice_the_gradient(case, ctx):
    written = run_case(mx, *arguments_of(case, "float32"))["grads"]
    added = run_case(mx, *arguments_of(case, "float32"), grad_req="add", backwards=2)["grads"]
    assert_close(added, {name: 1 + 2 * gradient for name, gradient in written.items()})


@cases_where(is_differentiated)
def test_autograd_adds_to_a_gradient_through_a_retained_graph(case, ctx):
    written = run_eagerly(mx, *arguments_of(case, "float32"))["grads"]
    added = run_eagerly(mx, *arguments_of(case, "float32"), grad_req="add", backwards=2)["grads"]
    assert_close(added, {name: 1 + 2 * gradient for name, gradient in written.items()})


@every_case
def test_ndarray_function_matches_the_symbol(case, ctx):
    op, arrays, attributes, _, _ = arguments_of(case, "float32")
    result = run_case(mx, op, arrays, attributes, False, [])
    expected = result["outputs"]
    inputs = [mx.nd.array(array, dtype=array.dtype) for array in arrays]
    mx.random.seed(7)
    outputs = invoke(op, inputs, dict(attributes))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    assert_close([output.asnumpy() for output in outputs], expected, case.tolerance)
    for output in outputs:
        output[:] = 3
    afterwards = [result["aux"].get(f"in{index}", array) for index, array in enumerate(arrays)]
    assert_close([array.asnumpy() for array in inputs], afterwards, 0, "inputs")


@every_case
def test_autograd_gives_what_the_graph_gives(case, ctx):
    eager, planned = (run(mx, *arguments_of(case, "float32")) for run in (run_eagerly, run_case))
    assert_close(eager, {part: planned[part] for part in eager}, case.tolerance)


@every_case
@pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)
def test_half_precision_is_float32_rounded(case, half, ctx):
    op, arrays, attributes, is_train, wanted = arguments_of(case, half)
    # Some inputs stay float32 beside half-precision data, such as BatchNorm's.
    operator = OPERATORS[op].parse(attributes | ({"num_args": len(arrays)} if OPERATORS[op].variadic else {}))
    dtypes = operator.expected_dtypes(
        [
            array.dtype if draw.exact or not index else None
            for index, (array, draw) in enumerate(zip(arrays, case.inputs))
        ]
    )
    arrays = [array.astype(array.dtype if dtype is None else dtype) for array, dtype in zip(arrays, dtypes)]
    narrow = run_case(mx, op, arrays, attributes, is_train, wanted)
    widened = [array.astype("float32") if array.dtype == half else array for array in arrays]
    assert_close(narrow, run_case(mx, op, widened, attributes, is_train, wanted), 0.04, dtypes=False)


@cases_where(lambda case: name_of(case) in FORMULAS or "act_type" in case.attributes)
def test_compiled_formulas_agree_with_numpy(case, monkeypatch):
    expected = run_case(mx, *arguments_of(case, "float32"))
    monkeypatch.setattr(compiling, "LEAST_COMPILED", 1)
    monkeypatch.setattr(backend_for(HOST), "_chosen", {})
    assert_close(run_case(mx, *arguments_of(case, "float32")), expected, 1e-5)
