"""What Symbol and Executor do beyond MXNet, and how they refuse. `tests/oracle` holds them to MXNet itself."""

import copy
import pickle

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.base import MXNetError

sym = mx.sym
A, B = sym.var("a"), sym.var("b")
DENSE = sym.FullyConnected(A, num_hidden=2, name="fc")


def network():
    return sym.SoftmaxOutput(sym.BatchNorm(DENSE, name="bn"), name="out")


def bound():
    return DENSE.simple_bind(mx.cpu(), a=(4, 3))


def test_names_count_from_zero_in_each_manager():
    for _ in range(2):
        with mx.name.NameManager():
            assert [sym.relu(A).name, sym.relu(A, name="own").name, sym.relu(A).name] == ["relu0", "own", "relu1"]


def test_arguments_are_listed_depth_first():
    assert network().list_arguments() == ["a", "fc_weight", "fc_bias", "bn_gamma", "bn_beta", "out_label"]
    assert network().list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert network().get_internals()["fc_output"].list_arguments() == ["a", "fc_weight", "fc_bias"]


def test_a_scope_ends_with_its_block():
    with mx.AttrScope(lr_mult="0.5"):
        inside = sym.FullyConnected(A, num_hidden=2, name="fc")
    assert inside.attr_dict()["fc_weight"]["__lr_mult__"] == "0.5"
    assert sym.relu(A).attr("lr_mult") is None


def test_variables_with_one_name_are_one_variable():
    executor = (sym.var("x") * sym.var("x")).simple_bind(mx.cpu(), x=(1,))
    executor.forward(is_train=True, x=np.array([3.0]))
    executor.backward(mx.nd.ones(1))
    assert [grad.asscalar() for grad in executor.grad_arrays] == [6]


def test_shapes_and_dtypes_may_be_given_in_order():
    assert DENSE.infer_shape((4, 3)) == ([(4, 3), (2, 3), (2,)], [(4, 2)], [])
    assert DENSE.infer_type("float64")[1] == [np.float64]


def test_labels_stay_float32_beside_half_precision_data():
    """float16 cannot tell classes above 2048 apart."""
    executor = network().simple_bind(mx.cpu(), type_dict={"a": "float16"}, a=(4, 3))
    assert (executor.outputs[0].dtype, executor.arg_dict["out_label"].dtype) == (np.float16, np.float32)


def test_too_few_shapes_give_a_warning_and_nones():
    with pytest.warns(UserWarning, match="a, fc_weight"):
        assert DENSE.infer_shape() == (None, None, None)


def test_an_unknown_batch_size_decides_no_length_that_depends_on_it():
    assert sym.slice(A, begin=0, end=10).infer_shape_partial(a=(0, 3))[1] == [(0, 3)]
    assert sym.flatten(A).infer_shape_partial(a=(0, 3, 2))[1] == [(0, 6)]


def test_copies_are_independent(tmp_path):
    net = network()
    net.save(tmp_path / "net.json")
    for other in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), sym.load(tmp_path / "net.json"), net()):
        assert other.tojson() == net.tojson()
        other._set_attr(lr_mult="2")
        assert net.attr("lr_mult") is None


def test_a_graph_may_be_deeper_than_the_stack():
    net = A
    for _ in range(3000):
        net = net + 1
    assert sym.load_json(net.tojson()).eval(a=mx.nd.zeros(1))[0].asscalar() == 3000


def test_debug_str_has_a_line_for_each_node():
    assert DENSE.debug_str().splitlines()[-1] == "FullyConnected 'fc'(a, fc_weight, fc_bias) {'num_hidden': '2'}"


REFUSALS = [
    (lambda: sym.FullyConnected(A, name="fc"), MXNetError, "FullyConnected 'fc': the attribute 'num_hidden' is req"),
    (lambda: sym.FullyConnected(A, num_hiden=2), MXNetError, "Did you mean 'num_hidden'"),
    (lambda: sym.Activation(A, act_type="swish"), MXNetError, "act_type=swish is not valid: it must be one of"),
    (lambda: sym.FullyConnected(A, bias=B, num_hidden=2, no_bias=True), MXNetError, "it has no input 'bias'"),
    (lambda: sym.relu(A, data=B), MXNetError, "'data' was given twice"),
    (lambda: sym.relu(sym.split(A, 2)), MXNetError, "has 2 outputs. Choose one"),
    (lambda: sym.relu(mx.nd.ones(1)), TypeError, "argument 1 must be a Symbol, not NDArray"),
    (lambda: sym.concat([A, B]), TypeError, "argument 1 must be a Symbol, not list"),
    (lambda: sym.NoSuchLayer, AttributeError, "NoSuchLayer is not supported"),
    (lambda: sym.var("x", mood="calm"), ValueError, "write your own as __mood__"),
    (lambda: sym.Group([]), TypeError, "one or more symbols"),
    (lambda: bool(A), TypeError, "truth value"),
    (lambda: DENSE[1], IndexError, r"has 1 output\(s\)"),
    (lambda: DENSE[1:], IndexError, "selects none"),
    (lambda: DENSE["fc"], ValueError, "No outputs are called 'fc'"),
    (lambda: DENSE(data=B), MXNetError, "no input 'data'. It has a, fc_weight"),
    (lambda: DENSE.infer_shape(data=(4, 3)), MXNetError, "no input 'data'. It has a, fc_weight"),
    (lambda: A.infer_shape((1,), (2,)), ValueError, r"1 argument\(s\), but 2 were given"),
    (
        lambda: DENSE.infer_shape(a=(4, 3), fc_weight=(2, 5)),
        MXNetError,
        r"FullyConnected 'fc': .*'fc_weight'.*\(2, 5\)",
    ),
    (lambda: (A + B).infer_shape(a=(2,), b=(3,)), MXNetError, r"\(2,\).*\(3,\)"),
    (lambda: (A + B).infer_type(a="float32", b="int32"), MXNetError, "'b' is int32.*Cast one"),
    (lambda: DENSE.simple_bind(mx.cpu()), MXNetError, "The shape of 'a', 'fc_weight' does not follow"),
    (lambda: DENSE.simple_bind(mx.cpu(), "overwrite", a=(4, 3)), ValueError, "'write', 'add' or 'null'"),
    (lambda: DENSE.simple_bind(mx.cpu(), group2ctx={"x": "cpu"}, a=(4, 3)), TypeError, "a Context for the name"),
    (lambda: DENSE.bind(mx.cpu(), [mx.nd.ones(1)]), ValueError, "args has 1 arrays, but the symbol has 3"),
    (lambda: DENSE.bind(mx.cpu(), {"a": mx.nd.ones(1)}), ValueError, "args lacks fc_weight, fc_bias"),
    (lambda: A.bind(mx.cpu(), [np.ones(1)]), TypeError, "must be an NDArray, not ndarray"),
    (lambda: A.bind(mx.cpu(), [mx.nd.ones(1)], [mx.nd.ones(2)]), MXNetError, "The gradient of 'a' must have its"),
    (lambda: bound().forward(a=np.ones((5, 3))), ValueError, r"bound with shape \(4, 3\), not \(5, 3\)"),
    (lambda: bound().forward(a=[1.0]), TypeError, "an NDArray or a NumPy array, not list"),
    (lambda: bound().forward(data=np.ones((4, 3))), TypeError, "no argument 'data'"),
    (lambda: bound().backward(), MXNetError, "Call forward first"),
    (lambda: bound().reshape(a=(8, 3)), MXNetError, "allow_up_sizing=True"),
    (lambda: bound().reshape(a=(4, 2)), MXNetError, "'fc_weight' would change .*partial_shaping=True"),
    (lambda: bound().copy_params_from({"x": mx.nd.ones(1)}), ValueError, "allow_extra_params=True"),
]


@pytest.mark.parametrize(("attempt", "error", "message"), REFUSALS, ids=[message for _, _, message in REFUSALS])
def test_refusal(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_an_output_that_is_no_loss_needs_its_gradient(ctx):
    executor = bound()
    executor.forward(is_train=True)
    with pytest.raises(MXNetError, match="'fc_output' is not a loss"):
        executor.backward()
