import pytest

from tests.operators.cases.updates import CASES


def two_steps(mx, name, arrays, attributes):
    inputs = [mx.nd.array(array) for array in arrays]
    for _ in range(2):
        inputs[0] = getattr(mx.nd, name)(*inputs, **attributes)
    return [array.asnumpy() for array in [inputs[0], *inputs[2:]]]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_weights_and_states_match(case, agree):
    agree(two_steps, case.op, case.arrays("float32"), case.attributes)
