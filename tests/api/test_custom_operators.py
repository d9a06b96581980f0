"""The CustomOp protocol, and the ways in which it failed under MXNet."""

import itertools
import threading

import numpy as np
import pytest

import oarlock_mx as mx
from tests.support.custom_operators import define


def gradient_of(symbol, data, out_grads=None, grad_req="write", backwards=1):
    executor = symbol.simple_bind(mx.current_context(), grad_req=grad_req, data=np.shape(data))
    executor.forward(is_train=True, data=np.array(data))
    for _ in range(backwards):
        executor.backward(out_grads)
    return executor.grad_dict["data"].asnumpy().tolist(), executor


def squaring(need_top_grad, declares):
    """y = x * x. As a loss, its gradient is that of sum(y)."""

    def forward(op, is_train, req, in_data, out_data, aux):
        op.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], 2 * out_data[0] / in_data[0] * (out_grad[0] if need_top_grad else 1))

    dependencies = {
        "default": None,
        "everything needed": lambda prop, grads, inputs, outputs: grads * need_top_grad + inputs + outputs,
        "too little": lambda prop, grads, inputs, outputs: grads * need_top_grad,
    }[declares]
    return define(forward, backward, need_top_grad, declare_backward_dependency=dependencies)


KINDS = list(itertools.product([True, False], ["default", "everything needed", "too little"]))


@pytest.mark.parametrize("first", KINDS, ids=str)
@pytest.mark.parametrize("second", KINDS, ids=str)
def test_any_two_operators_in_a_row_keep_their_own_dependencies(first, second, ctx):
    inner = squaring(*first)(mx.sym.Variable("data") * 1)
    net = mx.sym.MakeLoss(3 * squaring(*second)(inner))
    # Under MXNet, the operator that was made last decided for all.
    squaring(not first[0], "too little")(mx.sym.Variable("unrelated"))
    x = 2.0
    expected = 2 * x * ((2 * x * x * (3 if second[0] else 1)) if first[0] else 1)
    assert gradient_of(net, [x])[0] == [expected]


def test_reading_an_undeclared_gradient_names_the_operator_and_the_array(ctx):
    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        assert out_grad[0].shape == (1,)
        op.assign(in_grad[0], req[0], out_grad[0])

    with pytest.raises(
        mx.MXNetError, match=r"'greedy' failed in backward.*read out_grad\[0\], which it did not declare"
    ):
        gradient_of(define(None, backward, False)(mx.sym.Variable("data"), name="greedy"), [1.0])


def test_arrays_kept_from_forward_are_still_right_in_backward(ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        op.assign(out_data[0], req[0], in_data[0] + 1)
        op.kept = in_data[0], out_data[0]

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], op.kept[0] * op.kept[1])

    net = define(forward, backward, False, declare_backward_dependency=lambda *_: [])(mx.sym.Variable("data") + 0)
    for _ in range(4):
        net = mx.sym.sin(net)
    assert gradient_of(mx.sym.BlockGrad(net), [2.0, 3.0])[0] == [6, 12]


def test_a_backward_may_edit_its_output_skip_batches_and_assign_a_number(ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        scores = mx.nd.exp(in_data[0] - mx.nd.max_axis(in_data[0], axis=1).reshape((-1, 1)))
        scores /= scores.sum(axis=1).reshape(scores.shape[0], 1)
        op.assign(out_data[0], req[0], mx.nd.array(scores))

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        classes, probabilities = in_data[1].astype("int32"), out_data[0]
        op.assign(in_grad[1], req[1], 0)
        if classes.sum().asnumpy() != 0:
            probabilities[np.arange(classes.shape[0]), classes] -= 1.0
            op.assign(in_grad[0], req[0], probabilities)

    shapes = lambda prop, given: ([given[0], given[0][:1]], [given[0]])  # noqa: E731
    net = define(forward, backward, False, ["data", "label"], infer_shape=shapes)(mx.sym.Variable("data"), name="loss")
    executor = net.simple_bind(ctx, data=(2, 2))
    for labels, expected in (([1, 0], [[0.5, -0.5], [-0.5, 0.5]]), ([0, 0], [[0, 0], [0, 0]])):
        executor.forward(is_train=True, loss_label=np.array(labels))
        for _ in range(2):
            executor.backward()
            assert executor.grad_dict["data"].asnumpy().tolist() == expected
        assert executor.outputs[0].asnumpy().tolist() == [[0.5, 0.5]] * 2


def test_gradients_add_up_even_if_the_operator_ignores_req(ctx):
    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][:] = np.array([1.0, 2.0])

    data, careless = mx.sym.Variable("data"), define(None, backward, False)
    assert gradient_of(mx.sym.Group([careless(data), careless(data)]), [0.0, 0.0], None, "add", 2)[0] == [4, 8]


def test_editing_the_incoming_gradient_spoils_no_other_branch(ctx):
    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        out_grad[0] *= 10
        op.assign(in_grad[0], req[0], out_grad[0])

    data = mx.sym.Variable("data")
    assert gradient_of(mx.sym.MakeLoss(data * 2 + define(None, backward)(data)), [1.0])[0] == [12]


def test_auxiliary_states_bind_persist_and_get_no_gradient(ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        aux[0] += 1

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        aux[1][:] = aux[1] + 10

    shapes = lambda prop, given: (given, given, [(1,), (1,)])  # noqa: E731
    counter = define(forward, backward, False, aux=["forwards", "backwards"], infer_shape=shapes)
    _, executor = gradient_of(counter(mx.sym.Variable("data"), name="c"), [1.0], backwards=2)
    assert {name: state.asscalar() for name, state in executor.aux_dict.items()} == {"c_forwards": 1, "c_backwards": 20}
    assert list(executor.grad_dict) == ["data"]


def test_a_constructor_gets_only_the_users_arguments_as_strings():
    seen = []

    @mx.operator.register("strict")
    class Strict(mx.operator.CustomOpProp):
        def __init__(self, scales, on):
            super().__init__()
            seen.append((scales, on))

    with mx.AttrScope(ctx_group="first", __mood__="calm"):
        net = mx.sym.Custom(mx.sym.Variable("x"), op_type="strict", scales=(np.int64(8), 16), on=True, lr_mult=2)
    mx.sym.load_json(net.tojson())
    assert seen == [("(8, 16)", "True")] * 2


def test_several_outputs_of_which_one_is_unused(ctx):
    def forward(op, is_train, req, in_data, out_data, aux):
        for output, request, factor in zip(out_data, req, (2, 3)):
            op.assign(output, request, in_data[0] * factor)

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        op.assign(in_grad[0], req[0], 2 * out_grad[0] + 3 * out_grad[1])

    both = define(forward, backward, outputs=["double", "triple"])(mx.sym.Variable("data"), name="times")
    assert both.list_outputs() == ["times_double", "times_triple"]
    assert gradient_of(mx.sym.MakeLoss(both[1]), [1.0])[0] == [3]


def test_an_operator_runs_on_ndarrays_too(ctx):
    squaring(True, "default")
    op_type = list(mx._custom.PROPERTIES)[-1]
    assert mx.nd.Custom(mx.nd.array([3]), op_type=op_type).asscalar() == 9


def test_an_operators_device_is_current_in_its_own_thread_only(ctx):
    seen = {}

    def load_a_batch():
        seen["other thread"] = mx.current_context()

    def forward(op, is_train, req, in_data, out_data, aux):
        seen["operator"] = mx.nd.zeros(1).context
        seen["batch"] = next(mx.io.NDArrayIter(np.ones((2, 1)), batch_size=2)).data[0].context
        with mx.cpu(5):
            loader = threading.Thread(target=load_a_batch)
            loader.start()
            loader.join()

    executor = define(forward, None)(mx.sym.Variable("data")).simple_bind(ctx, data=(1,))
    with mx.cpu(3):
        executor.forward()
        assert mx.current_context() == mx.cpu(3)
    assert seen == {"operator": ctx, "batch": mx.cpu(), "other thread": mx.cpu()}


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_exception_is_raised_by_its_call_with_node_phase_and_shapes(phase, ctx):
    def failing(*arguments):
        raise MemoryError("too many boxes")

    net = define(*((failing, None) if phase == "forward" else (None, failing)), False)(
        mx.sym.Variable("data"), name="nms"
    )
    with pytest.raises(
        mx.MXNetError, match=rf"'nms' failed in {phase}, with inputs \(2,\): MemoryError: too many"
    ) as info:
        gradient_of(net, [1.0, 2.0])
    assert isinstance(info.value.__cause__, MemoryError)


@pytest.mark.parametrize(
    ("infer_shape", "complaint"),
    [
        (lambda prop, given: given, "two or three lists"),
        (lambda prop, given: (given, given * 2), "answered for 2 outputs, but there are 1"),
        (lambda prop, given: ([(7,)], given), r"'data' has shape \(2,\), but must have \(7,\)"),
        (lambda prop, given: given[0][5], "infer_shape failed: IndexError"),
    ],
)
def test_a_bad_shape_rule_is_refused_at_bind(infer_shape, complaint):
    with pytest.raises(mx.MXNetError, match=f"'odd': .*{complaint}"):
        define(None, None, infer_shape=infer_shape)(mx.sym.Variable("data"), name="odd").simple_bind(
            mx.cpu(), data=(2,)
        )


def test_an_unregistered_operator_is_refused_by_name():
    with pytest.raises(mx.MXNetError, match="no operator is registered as 'nowhere'"):
        mx.sym.Custom(mx.sym.Variable("data"), op_type="nowhere")
