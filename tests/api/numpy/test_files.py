"""Symbol files have MXNet's nodes for `mx.np`'s calls, and those alone say enough to compute the same."""

import json

import numpy as onp
import pytest

import oarlock_mx as mx

CALLS = """
    2.5 - a / b; a**2 % b; np.less(0.5, a) * np.exp(b); np.maximum(0.5, a).astype('int32'); a.sum(1, keepdims=True);
    a.argmax(); a.T.dot(b); a.swapaxes(0, 1).reshape(-1); a[1, ::-1]; np.concatenate([b, a], None);
    np.where(a > b, 1, b); np.clip(a, 0.5, None); np.ones_like(a) + np.arange(4); np.einsum('ij,kj', a, b);
    np.tensordot(a, b, ([1], [1])); np.linalg.norm(a, axis=1); np.split(a, [1], 1)[1]
"""


def written(text):
    variables = {name: mx.sym.Variable(name).as_np_ndarray() for name in "ab"}
    return json.loads(eval(text, {"np": mx.sym.np, **variables}).tojson())


@pytest.mark.parametrize("text", [each.strip() for each in CALLS.split(";")])
@mx.use_np
def test_a_call_is_read_from_mxnets_nodes(text):
    document, rng = written(text), onp.random.default_rng(0)
    for node in document["nodes"]:
        assert node["op"] != "_np_call"
        node.get("attrs", {}).pop("__composite__", None)
    symbol = mx.sym.load_json(json.dumps(document))
    arrays = {name: mx.np.array(rng.random((2, 4), "float32")) for name in symbol.list_inputs()}
    found = mx.gluon.SymbolBlock(symbol, [*map(mx.sym.Variable, arrays)])(*arrays.values())
    onp.testing.assert_allclose(found.asnumpy(), eval(text, {"np": mx.np, **arrays}).asnumpy(), 1e-6, strict=True)


@pytest.mark.parametrize("attributes", [{"__composite__": "[1"}, {"novel": "1"}])
def test_a_damaged_node_is_refused(attributes):
    document = written("a.sum()")
    document["nodes"][-1]["attrs"] = attributes
    with pytest.raises(mx.MXNetError, match=r"is damaged|do not fit"):
        mx.sym.load_json(json.dumps(document))
