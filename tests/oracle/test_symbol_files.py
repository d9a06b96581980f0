"""For every operator case, MXNet and Oarlock write the same graph and read each other's."""

import pytest

import oarlock_mx as mx
from tests.operators.case import all_cases
from tests.support.compare import assert_close


def write(mx, op, input_count, attributes):
    space, function = mx.sym._internal if op.startswith("_") else mx.sym, op
    families = "_contrib_", "_image_", "_linalg_", "_sparse_retain"
    if op.startswith(families) or (op.startswith("_random_") and op.endswith("_like")):
        _, module, function = op.split("_", 2)
        space = getattr(mx.sym, module)
    inputs = [mx.sym.Variable(f"in{index}") for index in range(input_count)]
    return getattr(space, function)(*inputs, name="node", **attributes).tojson()


def read(mx, text, shapes):
    import json

    symbol = mx.sym.load_json(text)
    return {
        "arguments": symbol.list_arguments(),
        "states": symbol.list_auxiliary_states(),
        "outputs": symbol.list_outputs(),
        "operators": [node["op"] for node in json.loads(text)["nodes"]],
        "shapes": None if shapes is None else symbol.infer_shape(**shapes),
    }


@pytest.mark.parametrize("case", [case for case in all_cases() if case.has_mxnet_symbol], ids=repr)
def test_each_reads_what_the_other_writes(case, mxnet):
    described = case.op, len(case.inputs), case.attributes
    shapes = {f"in{index}": array.shape for index, array in enumerate(case.arrays("float32"))}
    shapes = None if case.unlike_mxnet else shapes
    assert_close(read(mx, mxnet(write, *described), shapes), mxnet(read, write(mx, *described), shapes))
