"""Bind's passes must change nothing but the time and the memory that a step takes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.backends.backend import PLANS_KEPT, Backend
from oarlock_engine.backends.kernel import KernelRefusedError
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.runtime.executor import GraphExecutor
from tests.support.compare import assert_close

SHAPE = (3, 4, 5, 5)
LAYERS = {
    "convolution": lambda a, b, weight: mx.sym.Convolution(a, kernel=(3, 3), pad=(1, 1), num_filter=4),
    "shared weight": lambda a, b, weight: mx.sym.Convolution(a, weight, kernel=(1, 1), num_filter=4, no_bias=True),
    "norm": lambda a, b, weight: mx.sym.BatchNorm(a, fix_gamma=False),
    "norm, relu": lambda a, b, weight: mx.sym.relu(mx.sym.BatchNorm(a)),
    "norm, add": lambda a, b, weight: mx.sym.BatchNorm(a, use_global_stats=True) + b,
    "norm, add, relu": lambda a, b, weight: mx.sym.Activation(
        b + mx.sym.BatchNorm(a, fix_gamma=False), act_type="relu"
    ),
    "norm, norm, add, relu": lambda a, b, weight: mx.sym.relu(
        mx.sym.BatchNorm(a, fix_gamma=False) + mx.sym.BatchNorm(b)
    ),
    "norm, relu, pool": lambda a, b, weight: mx.sym.Pooling(
        mx.sym.relu(mx.sym.BatchNorm(a, fix_gamma=False)), kernel=(3, 3), pad=(1, 1)
    ),
    "product": lambda a, b, weight: mx.sym.batch_dot(a, b, transpose_b=True),
    "add": lambda a, b, weight: a + b,
    "add three": lambda a, b, weight: mx.sym.add_n(a, b, a),
    "multiply": lambda a, b, weight: mx.sym.tanh(a * b),
    "reshape": lambda a, b, weight: mx.sym.Flatten(a).reshape(SHAPE),
    "copy": lambda a, b, weight: mx.sym.identity(a),
    "transpose": lambda a, b, weight: mx.sym.swapaxes(a, 2, 3),
    "pool": lambda a, b, weight: mx.sym.Pooling(a, kernel=(3, 3), pad=(1, 1), pool_type="avg"),
    "halves": lambda a, b, weight: mx.sym.concat(mx.sym.split(a, 2)[1], mx.sym.split(b, 2)[0]),
    "dropout": lambda a, b, weight: mx.sym.Dropout(a, p=0.3),
}
recent = st.integers(0, 3)
graphs = st.tuples(
    st.lists(st.tuples(st.sampled_from(sorted(LAYERS)), recent, recent), min_size=1, max_size=9),
    st.lists(recent, max_size=2),
)


def build(layers, extra_heads):
    made, weight = [mx.sym.Variable("data")], mx.sym.Variable("shared_weight")
    for kind, first, second in layers:
        made.append(LAYERS[kind](made[-1 - first % len(made)], made[-1 - second % len(made)], weight))
    return mx.sym.Group([made[-1], *(made[-1 - head % len(made)] for head in extra_heads)])


def run(symbol, values, heads, dtype, grad_req="write", repeatable=False):
    """Through the engine's executor, whose memory, unlike the API's, is reused during backward."""
    device = mx.current_context()._device
    arrays = {name: device.array(value, np.dtype(dtype)) for name, value in values.items()}
    grads = {name: device.array(np.ones_like(values[name]), np.dtype(dtype)) for name in symbol.list_arguments()}
    planner = Planner(symbol._graph, device, {"data": np.dtype(dtype)})
    executor = GraphExecutor(planner, arrays, grads, repeatable_backward=repeatable)
    mx.random.seed(1)
    outputs = executor.forward({}, True, tuple((name, grad_req) for name in grads))
    for _ in range(1 + repeatable):
        executor.backward(heads)
    return [device.to_host(output) for output in outputs], {name: device.to_host(grad) for name, grad in grads.items()}


@settings(max_examples=120)
@given(graph=graphs)
def test_any_graph_gets_the_gradient_of_what_it_computes(graph):
    check_graph(graph)


def check_graph(graph):
    symbol, rng = build(*graph), np.random.default_rng(0)
    arguments, _, aux = symbol.infer_shape(data=SHAPE)
    values = {name: rng.normal(0, 0.5, shape) for name, shape in zip(symbol.list_arguments(), arguments)}
    values |= {name: rng.uniform(0.5, 1, shape) for name, shape in zip(symbol.list_auxiliary_states(), aux)}
    heads = [rng.normal(size=SHAPE) for _ in symbol]
    outputs, grads = run(symbol, values, heads, "float64")

    direction = {name: rng.normal(size=grad.shape) for name, grad in grads.items()}
    above, below = (
        run(symbol, values | {name: values[name] + step * way for name, way in direction.items()}, heads, "float64")[0]
        for step in (1e-8, -1e-8)
    )
    numeric = sum(np.sum((high - low) * head) for high, low, head in zip(above, below, heads)) / 2e-8
    assert sum(np.sum(grads[name] * way) for name, way in direction.items()) == pytest.approx(
        numeric, rel=1e-4, abs=1e-4
    )

    assert_close(run(symbol, values, heads, "float32"), (outputs, grads), 3e-4, dtypes=False)
    added = run(symbol, values, heads, "float32", "add", repeatable=True)[1]
    assert_close(added, {name: 1 + 2 * grad for name, grad in grads.items()}, 6e-4, dtypes=False)


def plan_of(symbol, trained, is_train=True, **shapes):
    bound = symbol.simple_bind(mx.cpu(), grad_req=dict.fromkeys(trained, "write"), **shapes)
    arrays = {name: array._data for name, array in (bound.arg_dict | bound.aux_dict).items()}
    executor = GraphExecutor(Planner(symbol._graph, HOST, {}), arrays, {name: arrays[name].copy() for name in trained})
    return executor.prepare({}, is_train, tuple((name, "write") for name in trained)).plan


def backward_nodes(plan):
    return [step.label.split("'")[1] for step in plan.backward if "'" in step.label]


def dense(data, name):
    return mx.sym.FullyConnected(data, num_hidden=8, name=name)


def test_backward_skips_frozen_layers_and_branches_that_feed_no_loss():
    trunk = dense(dense(mx.sym.Variable("data"), "frozen"), "trunk")
    watched = mx.sym.BlockGrad(mx.sym.SoftmaxActivation(dense(trunk, "dead"), mode="channel"))
    net = mx.sym.Group([mx.sym.SoftmaxOutput(trunk, name="loss"), watched])
    assert backward_nodes(plan_of(net, ["trunk_weight", "dead_weight"], data=(2, 8))) == ["loss", "trunk"]


def test_a_loss_behind_block_grad_still_trains_as_in_mxnet():
    net = mx.sym.BlockGrad(mx.sym.SoftmaxOutput(dense(mx.sym.Variable("data"), "layer"), name="loss"))
    assert backward_nodes(plan_of(net, ["layer_weight"], data=(2, 8))) == ["loss", "layer"]


def test_inference_memory_does_not_grow_with_depth():
    def arena_bytes(depth):
        net = mx.sym.Variable("data")
        for _ in range(depth):
            net = mx.sym.relu(mx.sym.Convolution(net, kernel=(1, 1), num_filter=16))
        return plan_of(net, [], False, data=(4, 16, 16, 16)).arena_bytes

    assert arena_bytes(30) == arena_bytes(3)


def test_a_residual_block_is_fused_and_changes_layout_only_at_its_ends():
    data = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(1, 1), num_filter=4)
    body = mx.sym.BatchNorm(mx.sym.Convolution(data, kernel=(1, 1), num_filter=4))
    plan = plan_of(mx.sym.relu(body + data), [], data=SHAPE)
    assert [name for _, name in plan.kernels] == ["pointwise", "pointwise", "rowwise"]
    assert len(plan.forward) == 5


def test_a_graph_deeper_than_the_python_stack_runs():
    net = mx.sym.Variable("data")
    for _ in range(3000):
        net = net + 1
    assert mx.sym.load_json(net.tojson()).eval(data=mx.nd.zeros(1))[0].asscalar() == 3000


def test_a_refused_kernel_gives_way_with_a_warning_that_names_the_node():
    class Refusing(PortableKernel):
        name = "fussy"

        def __init__(self, site):
            raise KernelRefusedError("the library says no.")

    planner = Planner(
        mx.sym.exp(mx.sym.Variable("x"), name="grow")._graph,
        HOST,
        {},
        backend=type("Refused", (Backend,), {"kernels": {find_operator("exp"): [Refusing]}})(HOST),
    )
    with pytest.warns(UserWarning, match="exp 'grow': the fussy kernel is not used, since the library says no"):
        assert GraphExecutor(planner, {}, {}).forward({"x": np.zeros(2)}, False)[0].tolist() == [1, 1]


def test_plans_are_cached_by_shape_within_a_bound():
    planner = Planner(mx.sym.exp(mx.sym.Variable("x"))._graph, HOST, {})
    executor = GraphExecutor(planner, {}, {})
    for size in [*range(100, 0, -1), 1, 2]:
        assert executor.forward({"x": np.zeros(size)}, False)[0].shape == (size,)
    assert len(planner._plans) == PLANS_KEPT


def test_backward_is_refused_once_its_activations_are_gone():
    net = mx.sym.MakeLoss(mx.sym.square(mx.sym.Variable("x")))
    executor = GraphExecutor(Planner(net._graph, HOST, {}), {"x": np.ones(2, "f")}, {"x": np.zeros(2, "f")})
    executor.forward({}, True, (("x", "write"),))
    executor.backward()
    with pytest.raises(mx.MXNetError, match="Call forward first"):
        executor.backward()
