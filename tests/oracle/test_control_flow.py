import inspect
import json

import pytest

import oarlock_mx as mx
from tests.support import control_flow
from tests.support.compare import assert_close


def under_mxnet(mx, source, name, count, written_here):
    scope = {}
    exec(source, scope)
    symbol = scope["as_symbol"](mx, scope[name])
    ours = mx.sym.load_json(written_here)
    return (
        symbol.tojson(),
        [symbol.list_arguments(), symbol.list_outputs()],
        # The backward of MXNet's symbols fails, or gives garbage, for every one of these.
        scope["run_arrays"](mx, scope[name], count),
        # Nor can it run a branch inside two loops, even from its own symbol.
        ours.list_arguments() if name == "nested" else scope["forward_only"](mx, ours, count),
    )


def outline(graph):
    """The fields of a file's branches and loops, and of their bodies."""
    return [
        (node["op"], sorted(key for key in node["attrs"] if key[0] != "_"), list(body), outline(body))
        for node in graph["nodes"]
        for body in node.get("subgraphs", ())
    ]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("program", control_flow.PROGRAMS)
def test_values_gradients_and_files_agree_both_ways(program, count, mxnet):
    symbol = control_flow.as_symbol(mx, program)
    source = inspect.getsource(control_flow)
    written, names, expected, from_ours = mxnet(under_mxnet, source, program.__name__, count, symbol.tojson())
    assert [symbol.list_arguments(), symbol.list_outputs()] == names
    assert outline(json.loads(symbol.tojson())) == outline(json.loads(written))
    assert_close(from_ours, names[0] if program is control_flow.nested else expected[0], 1e-5)
    for each in (symbol, mx.sym.load_json(written)):
        assert_close(control_flow.run_symbol(mx, each, count), expected, 1e-5)
