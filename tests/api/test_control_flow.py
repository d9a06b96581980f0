import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.formats.symbol_json import outline
from oarlock_jobs.spec.arguments import custom_operators
from tests.support import control_flow, jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define, passing_through
from tests.support.training import fit

cond, foreach, while_loop = mx.sym.contrib.cond, mx.sym.contrib.foreach, mx.sym.contrib.while_loop
x, h, n = map(mx.sym.var, "xhn")


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("program", control_flow.PROGRAMS)
def test_a_saved_symbol_computes_what_the_arrays_do(program, count, ctx):
    symbol = control_flow.as_symbol(mx, program)
    loaded = pickle.loads(pickle.dumps(symbol))
    assert loaded.tojson() == symbol.tojson() == control_flow.as_symbol(mx, program).tojson()
    assert_close(control_flow.run_symbol(mx, loaded, count), control_flow.run_arrays(mx, program, count), 1e-5)


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_one_executor_follows_a_count_that_changes(grad_req, ctx):
    rows, (_, power) = while_loop(lambda i, p: i < n, lambda i, p: (p, [i + 1, p * x]), [mx.sym.zeros(1), h], 4)
    executor = mx.sym.Group([mx.sym.BlockGrad(rows), power]).simple_bind(ctx, grad_req, x=(1,), h=(1,), n=(1,))
    total = 0
    for count in (3, 0, 4, 1):
        rows, power = executor.forward(True, x=np.array([2]), h=np.array([1]), n=np.array([count]))
        assert rows.asnumpy().ravel().tolist() == [2**i * (i < count) for i in range(4)]
        assert power.asscalar() == 2**count
        for _ in range(2):
            executor.backward([None, mx.nd.ones(1)])
            total = total * (grad_req == "add") + count * 2 ** (count - 1)
            assert executor.grad_dict["x"].asscalar() == total


def test_states_that_swap_do_not_overwrite_each_other(ctx):
    _, states = while_loop(lambda a, b: a < 50, lambda a, b: (None, [b, a + b]), [x, h], 20)
    assert [out.asscalar() for out in mx.sym.Group(states).eval(x=mx.nd.ones(1), h=mx.nd.ones(1))] == [55, 89]


def test_shapes_are_inferred_through_a_body():
    def step(row, state):
        state = mx.sym.FullyConnected(row, num_hidden=5, name="in") + state
        return mx.sym.FullyConnected(state, num_hidden=2, name="out"), state

    for first in (h, mx.sym.zeros((0, 5))):
        outputs, _ = foreach(step, x, first)
        arguments, results, _ = outputs.infer_shape(x=(7, 4, 3))
        shapes = dict(zip(outputs.list_arguments(), arguments))
        assert (shapes["in_weight"], shapes["out_weight"], results) == ((5, 3), (2, 5), [(7, 4, 2)])
    assert outputs.infer_shape_partial(x=(0, 4, 3))[1] == [(0, 4, 2)]
    assert set(foreach(step, x, h)[0].infer_type(x="float64")[0]) == {np.float64}


def test_only_the_chosen_branch_runs_and_only_once(ctx):
    calls = []
    then, otherwise = (passing_through(lambda phase, *_, name=name: calls.append((name, phase))) for name in "AB")
    executor = cond(n, lambda: then(x), lambda: otherwise(x) * 2).simple_bind(ctx, x=(2,), n=(1,))
    for choice, name, gradient in ((1, "A", 1), (0, "B", 2)):
        calls.clear()
        executor.forward(True, n=np.array([choice]))
        executor.backward(mx.nd.ones(2))
        assert calls == [(name, "forward"), (name, "backward")]
        assert executor.grad_dict["x"].asnumpy().tolist() == [gradient] * 2


def test_each_step_has_its_own_custom_operator(ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        op.seen = in_data[0].copy()
        op.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], 2 * op.seen * out_grad[0])

    square = define(forward, backward)
    executor = foreach(lambda row, _: (square(row), []), x, [])[0].simple_bind(ctx, x=(3,))
    executor.forward(True, x=np.array([1, 2, 3]))
    executor.backward(mx.nd.ones((3, 1)))
    assert executor.grad_dict["x"].asnumpy().tolist() == [2, 4, 6]


def test_each_step_draws_its_own_mask_and_backward_uses_it(ctx):
    executor = foreach(lambda row, _: (mx.sym.Dropout(row), []), x, [])[0].simple_bind(ctx, x=(3, 64))
    masks = []
    for _ in range(2):
        mx.random.seed(1)
        masks.append(executor.forward(True, x=np.ones((3, 64)))[0].asnumpy())
        executor.backward(mx.nd.ones((3, 64)))
        np.testing.assert_array_equal(executor.grad_dict["x"].asnumpy(), masks[0])
    assert len(np.unique(masks[1], axis=0)) == 3
    assert (executor.forward()[0].asnumpy() == 1).all()


def test_each_step_updates_auxiliary_states(ctx):
    outputs, _ = foreach(lambda row, _: (mx.sym.BatchNorm(row, momentum=0.5, name="bn") * h, []), x, [])
    assert outputs.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    executor = mx.sym.load_json(outputs.tojson()).simple_bind(ctx, x=(3, 2, 1))
    for is_train in (True, False):
        executor.forward(is_train, x=np.full((3, 2, 1), 8))
        assert executor.aux_dict["bn_moving_mean"].asscalar() == 7


def test_a_gradient_that_is_blocked_does_not_enter_a_body():
    calls = []
    inside = cond(n, lambda: mx.sym.sqrt(x), lambda: x)
    net = mx.sym.MakeLoss(mx.sym.BlockGrad(inside) + passing_through(lambda *_: calls.append(1))(x))
    executor = net.simple_bind(mx.cpu(), x=(1,), n=(1,))
    executor.forward(True, n=np.ones(1))
    executor.backward()
    assert (executor.grad_dict["x"].asscalar(), len(calls)) == (1, 2)


def test_states_that_mxnet_saved_as_arguments_are_loaded_as_states(tmp_path):
    net = cond(n, lambda: mx.sym.BatchNorm(x, name="bn"), lambda: x)
    mx.model.save_checkpoint(tmp_path / "net", 1, net, {name: mx.nd.ones(1) for name in net.list_inputs()[2:]}, {})
    _, arguments, states = mx.model.load_checkpoint(tmp_path / "net", 1)
    assert (list(arguments), list(states)) == (["bn_gamma", "bn_beta"], ["bn_moving_mean", "bn_moving_var"])


@pytest.mark.filterwarnings("error:CUDA graphs")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_job_trains_a_loss_inside_a_branch(dtype, ctx):
    def layers(data):
        data = mx.sym.BatchNorm(mx.sym.FullyConnected(data, num_hidden=3, no_bias=True, name="layer"), name="norm")
        return mx.sym.SoftmaxOutput(data, name="softmax")

    data = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="first"))
    branched = cond(mx.sym.ones(1), lambda: layers(data), lambda: layers(-data))
    settings = {"epochs": 2, "shards": 2, "optimizer_params": {"learning_rate": 0.1, "wd": 0.01}}
    expected = fit(layers(data), jobs.rows(), 8, **settings).params
    actual = fit(branched, jobs.rows(), 8, dtype=dtype, **settings).params
    assert_close(actual, expected, 1e-4 if dtype == "float32" else 2e-2)


def test_a_job_finds_the_custom_operators_in_nested_bodies():
    identity = passing_through(lambda *_: None)
    net, _ = foreach(lambda row, _: (cond(n, lambda: identity(row), lambda: row), []), x, [])
    assert list(custom_operators(net)) == [identity.keywords["op_type"]]
    assert "Custom" in outline(net.tojson(), "net").operators


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cond(x, lambda: x, lambda: x), mx.MXNetError, "one number"),
        (lambda: cond(x.sum(), lambda: x, lambda: x.sum()), mx.MXNetError, "two branches"),
        (lambda: cond(x.sum(), lambda: x, lambda: x.astype("int32")), mx.MXNetError, "int32 in the other"),
        (lambda: cond(x.sum(), lambda: x, lambda: [x, x]), ValueError, "must match"),
        (lambda: cond(True, lambda: x, lambda: x), TypeError, "not bool"),
        (lambda: foreach(lambda r, s: (r, s.sum()), x, x)[0], mx.MXNetError, "state 0 before and after"),
        (lambda: foreach(lambda r, s: (r, s.astype("int32")), x, x)[0], mx.MXNetError, "state 0 starts as float32"),
        (lambda: foreach(lambda r, s: (r, r), x, x), ValueError, "init_states is not used"),
        (lambda: foreach(lambda r, s: (r, s), [], x), ValueError, "at least one"),
        (lambda: foreach(lambda r, s: r, x, x), TypeError, r"\(outputs, states\)"),
        (lambda: foreach(lambda r, s: (r, s), [x, x.transpose()], [])[0][0], mx.MXNetError, "number of rows"),
        (lambda: while_loop(mx.sym.sum, lambda s: (s, s), x), ValueError, "needs max_iterations"),
        (lambda: mx.sym._internal._cond(x), mx.MXNetError, "contrib.cond"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build().simple_bind(mx.cpu(), x=(2, 3))


@given(st.sampled_from(control_flow.PROGRAMS), st.data())
def test_a_file_with_damaged_wiring_is_refused_or_still_makes_sense(program, data):
    document = json.loads(control_flow.as_symbol(mx, program).tojson())
    node = next(node for node in document["nodes"] if "subgraphs" in node)
    key = data.draw(st.sampled_from(sorted(node["attrs"])))
    node["attrs"][key] = str(data.draw(st.integers(-2, 10**12) | st.lists(st.integers(-2, 9), max_size=4)))
    try:
        outputs = mx.sym.load_json(json.dumps(document)).infer_shape_partial(x=(4, 2, 3), h=(2, 3))[1]
    except mx.MXNetError as error:
        outputs = [error] * len(document["heads"])
    assert len(outputs) == len(document["heads"])
