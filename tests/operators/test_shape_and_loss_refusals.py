"""What the activation, loss, indexing and shape operators refuse, and the behaviour that no case can show."""

import re

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.base import MXNetError
from tests.operators.running import run_case
from tests.support.compare import assert_close


def refusal(message, op, *shapes, **attributes):
    return pytest.param(message, op, shapes, attributes, id=f"{op}-{message}")


@pytest.mark.parametrize(
    ("message", "op", "shapes", "attributes"),
    [
        refusal("one for each channel", "LeakyReLU", (2, 3), (2,), act_type="prelu"),
        refusal("p=1.5 is not a probability", "Dropout", (2,), p=1.5),
        refusal("axis 2 is out of range", "Dropout", (2, 3), axes=(2,)),
        refusal("axis 2 is out of range", "softmax", (2, 3), axis=2),
        refusal("temperature must not be 0", "softmax", (2, 3), temperature=0),
        refusal("dtype must be a floating-point type", "softmax", (2, 3), dtype="int32"),
        refusal("must have (2,)", "softmax", (2, 3), (3,), use_length=True),
        refusal("use_length=True is not supported", "log_softmax", (2, 3), use_length=True),
        refusal("must have 2 dimensions", "softmax_cross_entropy", (2, 3, 4), (2,)),
        refusal("has shape (4, 1), but must have (4,)", "SoftmaxOutput", (4, 3), (4, 1)),
        refusal("must have (2, 20)", "SoftmaxOutput", (2, 3, 4, 5), (2, 5, 4), multi_output=True),
        refusal("classes on axis 1", "SoftmaxOutput", (2,), (2,), multi_output=True),
        refusal("smooth_alpha=2.0", "SoftmaxOutput", (4, 3), (4,), smooth_alpha=2),
        refusal("must have (3, 2)", "LinearRegressionOutput", (3, 2), (2, 3)),
        refusal("must have 2 dimensions", "SVMOutput", (2, 3, 4), (2, 3)),
        refusal("must have (3, 4)", "Embedding", (2,), (4, 3), input_dim=3, output_dim=4),
        refusal("one index for each row", "batch_take", (3, 2), (2,)),
        refusal("must have (3,)", "pick", (3, 2), (2,)),
        refusal("depth=-1", "one_hot", (2,), depth=-1),
        refusal("a row for each leading axis", "gather_nd", (3, 2), (3, 1)),
        refusal("call for data of shape (4, 2)", "scatter_nd", (4,), (1, 4), shape=(3, 2)),
        refusal("2:1 selects nothing on axis 0", "slice", (3,), begin=2, end=1),
        refusal("must have one length", "slice", (3, 2), begin=(0, 0), end=(1,)),
        refusal("must not hold 0", "slice", (3,), begin=0, end=2, step=0),
        refusal("0:9 reaches outside axis 0", "slice_axis", (3,), axis=0, begin=0, end=9),
        refusal("a length that fits", "slice_like", (3, 2), (3, 4)),
        refusal("as many dimensions", "slice_like", (3, 2), (3,)),
        refusal("does not divide into 2", "split", (2, 3), num_outputs=2),
        refusal("parts of length 1", "split", (2, 4), num_outputs=2, squeeze_axis=True),
        refusal("may differ only on axis 1", "concat", (2, 3), (3, 3)),
        refusal("at least one input", "concat"),
        refusal("must have one shape", "stack", (2, 3), (3, 2)),
        refusal("each of the input's 2 axes once", "transpose", (2, 3), axes=(0, 0)),
        refusal("cannot be reshaped", "reshape_like", (2, 3), (4,)),
        refusal("must all be positive", "tile", (2,), reps=(0,)),
        refusal("repeats=0", "repeat", (2,), repeats=0),
        refusal("two widths", "pad", (2, 3), mode="edge", pad_width=(1, 1)),
        refusal("shorter than its axis", "pad", (2,), mode="reflect", pad_width=(2, 0)),
        refusal("block_size squared", "depth_to_space", (1, 6, 2, 2), block_size=2),
        refusal("multiples of block_size=2", "space_to_depth", (1, 1, 3, 2), block_size=2),
        refusal("no diagonal k=5", "diag", (3, 2), k=5),
        refusal("lhs (2, 3) has 3 and rhs (4, 2) has 4", "dot", (2, 3), (4, 2)),
        refusal("the same batch axes", "batch_dot", (2, 3, 4), (3, 4, 5)),
        refusal("must have (3,)", "SequenceMask", (4, 3), (4,), use_sequence_length=True),
        refusal("an axis for time", "SequenceLast", (4,)),
        refusal("must have (3,)", "LayerNorm", (2, 3), (2,), (3,)),
        refusal("at least one more axis", "InstanceNorm", (2, 3), (3,), (3,)),
        refusal("at least one more axis", "L2Normalization", (2, 3), mode="channel"),
        refusal("positive and odd", "LRN", (1, 4, 2, 2), nsize=2),
    ],
)
def test_refusal(message, op, shapes, attributes):
    with pytest.raises(MXNetError, match=re.escape(message)):
        getattr(mx.nd, op)(*map(mx.nd.zeros, shapes), **attributes)


def train(op, data, label, **attributes):
    return run_case(mx, op, [np.float32(data), np.float32(label)], attributes, True, [True, False])


@pytest.mark.parametrize("op", ["SoftmaxOutput", "SVMOutput", "softmax_cross_entropy"])
@pytest.mark.parametrize("label", [3, -1, np.nan])
def test_a_label_out_of_range_is_named(op, label):
    with pytest.raises(MXNetError, match=f"label {label} is out of range: it must lie between 0 and 2"):
        train(op, np.zeros((2, 3)), [0, label])


def test_only_the_ignored_label_may_be_out_of_range():
    with pytest.raises(MXNetError, match=r"label -1 is out of range.*or be the ignored 255"):
        train("SoftmaxOutput", np.zeros((2, 3)), [255, -1], use_ignore=True, ignore_label=255)


def test_several_labels_for_one_softmax_are_refused():
    with pytest.raises(MXNetError, match="Set preserve_shape=True or multi_output=True"):
        train("SoftmaxOutput", np.zeros((2, 3, 4)), np.zeros((2, 3)))


def test_an_index_out_of_range_is_named():
    with pytest.raises(MXNetError, match="index 3 is out of range"):
        mx.nd.take(mx.nd.zeros((3, 2)), mx.nd.array([3]), mode="raise")
    with pytest.raises(MXNetError, match="on axis 1, index -3 is out of range"):
        mx.nd.gather_nd(mx.nd.zeros((3, 2)), mx.nd.array([[0], [-3]]))


def test_out_grad_multiplies_the_gradient(ctx):
    plain, weighted = (train("SoftmaxOutput", np.eye(3), [0, 2, 1], out_grad=flag) for flag in (False, True))
    assert_close(weighted["grads"]["in0"], plain["grads"]["in0"] * weighted["heads"][0])


@pytest.mark.parametrize("p", [0.25, 1])
def test_dropout_drops_its_share_and_rescales_the_rest(p, ctx):
    (output,) = run_case(mx, "Dropout", [np.ones((4000, 3), "float32")], {"p": p, "axes": (1,)}, True, [])["outputs"]
    assert np.mean(output == 0) == pytest.approx(p, abs=0.03)
    assert np.allclose(output[output != 0] * (1 - p), 1)
    assert (output == output[:, :1]).all()
