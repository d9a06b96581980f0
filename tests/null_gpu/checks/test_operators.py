"""CuPy takes every call that an operator makes, and gives the shapes and dtypes that NumPy does."""

import pytest

import oarlock_mx as mx
from tests.operators.case import all_cases
from tests.operators.running import arguments_of, run_case

# Solvers report to the host through memory that the null GPU never writes. cuFFT makes no plan without a card.
SOLVED = ("trsm", "potrf", "slogdet", "gelqf", "syevd", "fft")
CASES = [case for case in all_cases() if not case.op.endswith(SOLVED)]


def specs(result):
    return [(array.shape, array.dtype) for array in [*result["outputs"], *result["grads"].values()]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_case_runs(case, dtype):
    expected = run_case(mx, *arguments_of(case, dtype))
    with mx.gpu():
        assert specs(run_case(mx, *arguments_of(case, dtype))) == specs(expected)
