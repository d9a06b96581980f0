import numpy as np
import pytest

import oarlock_mx as mx

var = mx.sym.var


def shapes_of(symbol):
    return dict(zip(symbol.list_arguments(), symbol.infer_shape_partial()[0]))


@pytest.mark.parametrize(
    ("layer", "given", "output", "expected"),
    [
        (lambda x: mx.sym.Convolution(x, num_filter=4, kernel=(3, 5)), (0, 2, 0, 0), (5, 4, 6, 7), (5, 2, 8, 11)),
        (lambda x: mx.sym.split(x, num_outputs=3)[1], (0, 15, 0), (3, 5, 2), (3, 15, 2)),
        (lambda x: mx.sym.transpose(x, (2, 0, 1)), (0, 0, 0), (2, 3, 4), (3, 4, 2)),
        (lambda x: x.reshape((-4, 16, 4)), (0,), (16, 4), (64,)),
        # Several lengths give these outputs.
        (lambda x: mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2)), (0, 2, 0, 0), (5, 2, 3, 3), (5, 2, 0, 0)),
        (lambda x: mx.sym.flatten(x), (0, 0, 0), (5, 12), (5, 0, 0)),
    ],
)
def test_unknown_lengths_follow_from_an_output(layer, given, output, expected):
    assert shapes_of(layer(var("x", shape=given)) + var("y", shape=output))["x"] == expected


def test_known_lengths_reach_the_output():
    assert mx.sym.transpose(var("x"), (2, 0, 1)).infer_shape_partial(x=(0, 3, 0))[1] == [(0, 0, 3)]


def test_a_slice_of_an_unknown_length_is_not_guessed():
    assert 9 not in mx.sym.slice_axis(var("x"), 1, 0, 9).infer_shape_partial(x=(2, 0))[1][0]


def test_a_dtype_follows_backwards():
    net = mx.sym.FullyConnected(mx.sym.relu(var("x")), num_hidden=2) + var("y", dtype="float64")
    assert net.infer_type()[0] == [np.float64] * 4
    assert net.simple_bind(mx.cpu(), x=(1, 3)).forward()[0].dtype == np.float64


def test_a_dtype_does_not_follow_through_a_cast():
    net = mx.sym.cast(var("x"), "float64") + var("y", dtype="float64")
    assert net.infer_type_partial()[0] == [None, np.float64]


def test_a_filled_array_leaves_negative_lengths_to_inference():
    net = mx.sym.ones((2, -1)) + mx.sym.transpose(mx.sym.ones((3, -1)))
    assert net.eval()[0].shape == (2, 3)
