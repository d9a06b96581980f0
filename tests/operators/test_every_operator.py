"""The checks that every operator passes, on each device."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx.ndarray.ndarray import invoke
from tests.operators.case import all_cases
from tests.operators.running import arguments_of, run_case, run_eagerly
from tests.support.compare import assert_close

CASES = all_cases()
every_case = pytest.mark.parametrize("case", CASES, ids=repr)


def test_every_operator_has_a_case():
    untested = set(OPERATORS.values()) - {OPERATORS[case.op] for case in CASES}
    assert sorted(operator.name for operator in untested) == ["Custom", "_cond", "_foreach", "_while_loop"]


@every_case
def test_gradient_matches_finite_differences(case, ctx):
    op, arrays, attributes, is_train, wanted = arguments_of(case, "float64")
    result = run_case(mx, op, arrays, attributes, is_train, wanted)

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


@every_case
def test_adding_twice_gives_twice_the_gradient(case, ctx):
    written = run_case(mx, *arguments_of(case, "float32"))["grads"]
    added = run_case(mx, *arguments_of(case, "float32"), grad_req="add", backwards=2)["grads"]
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
