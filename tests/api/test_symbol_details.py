"""Corners of symbols and executors that programs for MXNet reach."""

import json

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx import autograd, nd, sym

X = sym.var("x")


@pytest.mark.parametrize("repeats", [1, 2**13])
def test_relu_passes_a_nan_to_its_gradient(repeats):
    x = nd.array([np.nan, 2, 0, -1] * repeats)
    x.attach_grad()
    with autograd.record():
        y = nd.relu(x)
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), [np.nan, 1, 0, 0] * repeats)


def test_a_range_takes_its_length_from_the_graph():
    steps = sym.arange(2, step=3, infer_range=True)
    assert (steps + X).eval(x=nd.zeros(3))[0].asnumpy().tolist() == [2, 5, 8]
    with pytest.raises(mx.MXNetError, match="does not follow"):
        steps.eval()


def test_a_slice_of_a_partly_known_shape_is_partly_known():
    assert sym.slice(X, begin=(1, 2), end=(3, None), step=(1, 2)).infer_shape_partial(x=(0, 9))[1] == [(0, 4)]
    assert sym.slice_axis(X, axis=-1, begin=0, end=5).infer_shape_partial(x=(7, 0))[1] == [(7, 0)]


def test_a_label_has_the_dtype_that_binding_gives_it():
    loss = sym.SoftmaxOutput(sym.cast(X, dtype="float16"))
    assert loss.infer_type_partial()[:2] == ([None, np.float32], [np.float16])


def test_randn_takes_the_shape_of_its_data():
    assert sym.random.randn(data=X, loc=9, scale=0).eval(x=nd.zeros((1, 2)))[0].asnumpy().tolist() == [[9, 9]]


def test_a_file_with_batch_norm_and_relu_as_one_node_loads():
    document = json.loads(sym.BatchNorm(X, name="b", output_mean_var=True, eps=0).tojson())
    document["nodes"][-1]["op"] = "_contrib_BatchNormWithReLU"
    executor = sym.load_json(json.dumps(document)).simple_bind(mx.cpu(), x=(2, 1))
    output, mean, _ = executor.forward(True, x=nd.array([[-3], [-1]]))
    assert (output.asnumpy().tolist(), mean.asscalar()) == ([[0], [1]], -2)


def test_a_backward_that_reads_no_values_needs_no_forward():
    executor = sym.tile(X, reps=(2,)).simple_bind(mx.cpu(), x=(1,))
    executor.backward(nd.array([3, 4]))
    assert executor.grad_dict["x"].asscalar() == 7


def test_a_monitor_gets_an_activations_input_by_number():
    executor, names = sym.Activation(X, act_type="tanh", name="a").simple_bind(mx.cpu(), x=(1,)), []
    executor.set_monitor_callback(lambda name, array: names.append(name), monitor_all=True)
    executor.forward()
    assert names == ["x", "a_input0", "a_output"]


def test_an_operator_can_be_taken_from_its_graph():
    alone = (X.exp() * 3)._gen_atomic_symbol()
    assert alone(X).eval(x=nd.array([2]))[0].asscalar() == 6
