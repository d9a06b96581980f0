"""The engine has scalars, empty arrays and unknown lengths. MXNet's conventions begin at the API."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import UNKNOWN
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_shapes
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.runtime.eager import EagerCall
from oarlock_engine.runtime.executor import GraphExecutor


def apply(name, *inputs, **attributes):
    return Entry(Node(name, find_operator(name).parse(attributes), inputs))


def step(output, head, **arrays):
    gradients = {name: np.full_like(array, np.nan) for name, array in arrays.items()}
    executor = GraphExecutor(Planner(Graph([output]), HOST, {}), arrays, gradients)
    (result,) = executor.forward({}, True, tuple((name, "write") for name in arrays))
    result = result.copy()
    executor.backward([head])
    return result, gradients


@pytest.mark.parametrize(
    ("name", "attributes", "shapes"),
    [
        ("sum", {}, [(2, 3)]),
        ("max", {"axis": 0}, [(3,)]),
        ("dot", {}, [(3,), (3,)]),
        ("squeeze", {}, [(1, 1)]),
        ("pick", {"axis": 0}, [(3,), ()]),
        ("_linalg_det", {}, [(2, 2)]),
        ("exp", {}, [()]),
        ("broadcast_mul", {}, [(), ()]),
        ("_ones", {}, []),
    ],
)
def test_a_scalar_has_no_axes_until_it_reaches_the_api(name, attributes, shapes):
    inputs = [np.ones(shape, np.float32) for shape in shapes]
    (result,) = EagerCall(find_operator(name).parse(attributes), HOST, inputs).take_outputs()
    lifted = (getattr(mx.nd, name, None) or getattr(mx.nd._internal, name))(*map(mx.nd.array, inputs), **attributes)
    assert (result.shape, lifted.shape) == ((), (1,))
    assert result == lifted.asscalar()


def test_a_graph_differentiates_through_scalars():
    x, scale = Entry(Node("x")), Entry(Node("scale"))
    output = apply("square", apply("elemwise_mul", apply("sum", x), scale))
    result, gradients = step(output, np.ones((), np.float32), x=np.float32([1, 2]), scale=np.array(2, np.float32))
    assert (result.shape, result) == ((), 36)
    assert gradients["x"].tolist() == [24, 24]
    assert gradients["scale"].tolist() == 36


def test_an_empty_batch_goes_through_a_graph():
    hidden = apply("FullyConnected", Entry(Node("x")), Entry(Node("w")), num_hidden=4, no_bias=True)
    output = apply("sum", apply("relu", hidden))
    result, gradients = step(output, np.ones((), "f"), x=np.zeros((0, 3), "f"), w=np.ones((4, 3), "f"))
    assert result.tolist() == 0
    assert gradients["w"].tolist() == [[0] * 3] * 4


def test_an_unknown_length_is_not_an_empty_one():
    left, right = Entry(Node("left")), Entry(Node("right"))
    graph = Graph([apply("elemwise_add", left, right)])
    assert infer_shapes(graph, {"left": (UNKNOWN, 3), "right": (0, UNKNOWN)})[graph.outputs[0]] == (0, 3)
    symbol = mx.sym.elemwise_add(mx.sym.var("left"), mx.sym.var("right"))
    assert symbol.infer_shape_partial(left=(0, 3), right=(0, 0))[1] == [(0, 3)]
    assert symbol.infer_shape(left=(0, 3), right=(5, 0))[1] == [(5, 3)]
