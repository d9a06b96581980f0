"""`oarlock.custom_op`, in one process."""

import math

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support.compare import assert_close

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
LABEL = np.array([0, 2, 1, 2], "float32")


@oarlock.custom_op
def swish(x, *, beta=1.0, xp):
    return x / (1 + xp.exp(-beta * x))


@swish.backward
def _(grad, x, output, beta, xp):
    gate = 1 / (1 + xp.exp(-beta * x))
    return grad * (beta * output + gate * (1 - beta * output))


@oarlock.custom_op(shapes=lambda scores: {"label": scores[:1]})
def softmax_loss(scores, label, xp):
    powers = xp.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@softmax_loss.backward
def _(output, label, xp):
    output[xp.arange(len(label)), label.astype("int32")] -= 1
    return output, None


@oarlock.custom_op(shapes=lambda data, units: {"weight": (units, data[1])})
def project(data, weight, *, units):
    return data @ weight.T


@project.backward
def _(grad, data, weight):
    return grad @ weight, grad.T @ data


@oarlock.custom_op
def best(x):
    return x.max(axis=1), x.argmax(axis=1)


@best.backward
def _(grad, output, x, xp):
    return grad[0][:, None] * (xp.arange(x.shape[1]) == output[1][:, None])


def trained(symbol, ctx, steps=1, grad_req="write"):
    executor = symbol.simple_bind(ctx, grad_req=grad_req, data=X.shape)
    for name, array in executor.arg_dict.items():
        array[:] = {"data": X, "loss_label": LABEL}.get(name, np.cos(np.arange(array.size)).reshape(array.shape))
    for _ in range(steps):
        executor.forward(is_train=True)
        executor.backward()
    return executor.outputs[0].asnumpy(), {name: grad.asnumpy() for name, grad in executor.grad_dict.items()}


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_a_net_of_functions_equals_one_of_built_in_operators(ctx, grad_req):
    data = mx.sym.Variable("data")
    ours = softmax_loss(swish(project(data, units=3, name="layer"), beta=2), name="loss")
    hidden = mx.sym.FullyConnected(data, num_hidden=3, no_bias=True, name="layer")
    theirs = mx.sym.SoftmaxOutput(hidden * mx.sym.sigmoid(2 * hidden), name="loss")
    assert_close(trained(mx.sym.load_json(ours.tojson()), ctx, 2, grad_req), trained(theirs, ctx, 2, grad_req))


def test_it_is_the_node_that_custom_makes():
    data = mx.sym.Variable("data")
    assert swish(data, beta=2, name="a").tojson() == mx.sym.Custom(data, op_type="swish", beta=2, name="a").tojson()
    with mx.name.NameManager():
        assert best(x=data).list_outputs() == ["best0_output0", "best0_output1"]


@pytest.mark.parametrize("hybrid", [False, True])
def test_in_a_block_under_autograd(ctx, hybrid):
    class Peak(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return best(swish(x))[0]

    block, x, twin = Peak(), mx.nd.array(X), mx.nd.array(X)
    block.hybridize(hybrid)
    x.attach_grad()
    twin.attach_grad()
    with mx.autograd.record():
        results = [block(x), (twin * twin.sigmoid()).max(axis=1)]
    mx.autograd.backward(results)
    assert_close([results[0].asnumpy(), x.grad.asnumpy()], [results[1].asnumpy(), twin.grad.asnumpy()])


def test_in_the_body_of_a_loop(ctx):
    def scanned(activate):
        data = mx.sym.Variable("data")
        rows, _ = mx.sym.contrib.foreach(lambda row, state: (activate(row + state), row), data, mx.sym.zeros(3))
        return trained(mx.sym.MakeLoss(rows), ctx)

    assert_close(scanned(swish), scanned(lambda x: x * x.sigmoid()))


def test_on_a_recurrent_state_that_has_no_batch_size_yet():
    sizes = []

    @oarlock.custom_op
    def squash(x):
        sizes.append(len(x))
        return np.tanh(x)

    net = squash(mx.sym.zeros((0, 3))) + mx.sym.Variable("data")
    assert net.infer_shape(data=(4, 3))[1] == [(4, 3)]
    assert max(sizes) < 100


@pytest.mark.parametrize(
    "value", [3, 3.0, -math.inf, True, None, "mean", "3", "inf", "", "'a'", (1,), [0.5, (2, "x")], {"a": [math.inf]}]
)
def test_attributes_keep_their_types_through_a_file(value):
    seen = []

    @oarlock.custom_op
    def note(x, *, option):
        seen.append(option)
        return x

    mx.sym.load_json(note(mx.sym.Variable("x"), option=value).tojson()).eval(x=mx.nd.ones(1))
    assert {repr(option) for option in seen} == {repr(value)}


def test_dtypes_are_probed_but_do_not_slip_into_float64():
    @oarlock.custom_op(outputs=["chosen", "mask", "total"])
    def choose(scores, index, xp):
        return scores[xp.arange(len(index)), index] * xp.ones(1), scores > 0, float(scores.sum())

    outputs = choose(mx.nd.array(X), mx.nd.array(LABEL, dtype="int32"))
    assert [(array.shape, array.dtype) for array in outputs] == [
        ((4,), np.float32),
        ((4, 3), np.bool_),
        ((1,), np.float32),
    ]
    assert best(mx.sym.Variable("x")).infer_type(x="float64")[1] == [np.float64, np.int64]


def test_a_probe_runs_once_for_each_shape_and_leaves_random_numbers_alone():
    calls = []

    @oarlock.custom_op
    def jitter(x, is_train):
        calls.append(is_train)
        return x + np.random.rand()

    np.random.seed(1)
    with mx.autograd.train_mode():
        drawn = [jitter(mx.nd.zeros(1)).asscalar() for _ in range(2)]
    assert calls == [False, True, True]
    assert drawn == pytest.approx(np.random.RandomState(1).rand(2))


def test_declared_outputs_are_never_probed(ctx):
    @oarlock.custom_op(shapes=lambda x: {"output": x[:1]}, dtypes={"output": "int32"}, on_host=True)
    def position(x, xp):
        assert xp is np
        return np.array([list(row).index(7) for row in x])

    assert_close(position(mx.nd.array([[1, 7], [7, 2]])).asnumpy(), np.array([1, 0], "int32"))


def test_only_what_backward_takes_is_kept_and_no_backward_means_no_gradient():
    data = mx.sym.Variable("data")
    assert softmax_loss(data)._graph.outputs[0].node.op.backward_reads() == (False, (1,), (0,))
    frozen = oarlock.custom_op(lambda x: x * 2, name="frozen")
    assert_close(trained(mx.sym.MakeLoss(frozen(data) + data), mx.cpu())[1], {"data": np.ones_like(X)})


def test_two_functions_with_one_name_stay_apart():
    double, triple = oarlock.custom_op(lambda x: 2 * x, name="times"), oarlock.custom_op(lambda x: 3 * x, name="times")
    assert [op(mx.nd.ones(1)).asscalar() for op in (double, triple)] == [2, 3]


def run(forward, backward=None, **options):
    op = oarlock.custom_op(forward, name="mistaken", **options)
    arrays = [mx.nd.array(X) for _ in op._definition.inputs]
    if backward:
        op.backward(backward)
    arrays[0].attach_grad()
    with mx.autograd.record():
        result = op(*arrays)
    result.backward()


MISTAKES = {
    r"put a \* before it": lambda: run(lambda x, scale=2: x),
    "cannot have \\*args": lambda: run(lambda *x: x),
    "parameter called 'name'": lambda: run(lambda x, *, name: x),
    "needs a name": lambda: oarlock.custom_op(lambda x: x),
    "Options go by keyword": lambda: oarlock.custom_op("swish"),
    "has no input": lambda: run(lambda *, size: size),
    "takes 'grads'.*Did you mean 'grad'": lambda: run(lambda x: x, lambda grads: grads),
    "must return an array for 'output', not None": lambda: run(lambda x: None),
    r"custom_op\(outputs=3\)": lambda: run(lambda x: np.split(x, 3, axis=1)),
    "changed its input 'x'": lambda: run(lambda x: np.add(x, 1, out=x)),
    "raised ZeroDivisionError.*declare every output": lambda: run(lambda x: 1 // 0),
    r"but \(12,\) was declared, or found.*not from their values": lambda: run(lambda x: x[x > 0]),
    "came out empty": lambda: run(lambda x: x[x > 1]),
    r"one for each input \(x, y\)": lambda: run(lambda x, y: x + y, lambda grad: grad),
    r"gave shape \(3,\) for 'x'": lambda: run(lambda x: x, lambda grad: grad[0]),
    "names 'outptu'.*Did you mean 'output'": lambda: run(lambda x: x, shapes=lambda x: {"outptu": x}),
    "must give a dict": lambda: run(lambda x: x, shapes=lambda x: x),
    "positive integers": lambda: run(lambda x: x, shapes=lambda x: {"output": (x[0] / 2,)}),
    r"'label' has shape \(4, 3\), but must have \(4,\)": lambda: softmax_loss(mx.nd.array(X), mx.nd.array(X)),
    "no attribute 'bta'. Did you mean 'beta'": lambda: swish(mx.nd.ones(1), bta=2),
    "'units' is required": lambda: project(mx.sym.Variable("data")),
    "cannot hold the ndarray in the attribute 'beta'": lambda: swish(mx.nd.ones(1), beta=X),
    "Attributes go by keyword": lambda: swish(mx.nd.ones(1), 2),
    "'x' is of type ndarray. Wrap": lambda: swish(X),
    "'weight' is of type Symbol": lambda: project(mx.nd.ones(1), mx.sym.Variable("w"), units=1),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_is_told_what_to_fix(advice):
    with pytest.raises((TypeError, mx.MXNetError), match=advice):
        MISTAKES[advice]()
