import pytest

import oarlock_mx as mx
from tests.operators.case import all_cases
from tests.operators.running import arguments_of, run_case
from tests.support.compare import assert_close


@pytest.mark.parametrize("case", all_cases(), ids=repr)
def test_outputs_gradients_and_states_match(case, mxnet):
    if case.unlike_mxnet:
        pytest.skip(case.unlike_mxnet)
    ours, theirs = (
        run(run_case, *arguments_of(case, case.oracle_dtype)) for run in (lambda f, *args: f(mx, *args), mxnet)
    )
    if case.is_random:
        ours, theirs = ([(output.shape, output.dtype) for output in result["outputs"]] for result in (ours, theirs))
    assert_close(ours, theirs, case.tolerance)
