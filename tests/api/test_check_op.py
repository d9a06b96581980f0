"""`oarlock.check_op` passes operators that are right, and finds each planted fault and nothing else."""

import random
import re

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.api.test_function_operators import best, project, softmax_loss, swish
from tests.support.custom_operators import define

SHAPE = (4, 3)
HOST_ONES = mx.nd.ones(SHAPE, mx.cpu())


def function(forward, backward=None, **options):
    op = oarlock.custom_op(forward, name="checked", **options)
    return op.backward(backward) if backward else op


def classic(*args, **kwargs):
    return define(*args, **kwargs).keywords["op_type"]


def square_forward(op, is_train, req, in_data, out_data, aux):
    op.assign(out_data[0], req[0], in_data[0] ** 2)


def square_backward(op, req, out_grad, in_data, out_data, in_grad, aux):
    op.assign(in_grad[0], req[0], 2 * in_data[0] * out_grad[0])


def square(forward=square_forward, backward=square_backward, **options):
    return classic(forward, backward, **options)


def giving(compute):
    return lambda op, is_train, req, in_data, out_data, aux: op.assign(out_data[0], req[0], compute(in_data[0]))


def rebinding(op, is_train, req, in_data, out_data, aux):
    out_data[0] = in_data[0] ** 2


def accumulating(op, is_train, req, in_data, out_data, aux):
    out_data[0] += in_data[0] ** 2


def only_in_training(op, is_train, *rest):
    if is_train:
        square_forward(op, is_train, *rest)


def ignoring_req(op, req, out_grad, in_data, out_data, in_grad, aux):
    in_grad[0][:] = 2 * in_data[0] * out_grad[0]


def reusing_the_input(op, req, out_grad, in_data, out_data, in_grad, aux):
    in_data[0] *= 2
    op.assign(in_grad[0], req[0], in_data[0] * out_grad[0])


def clipping_in_place(x):
    x[x < 0] = 0
    return x


def into_slices(x, xp):
    result = xp.empty_like(x)
    result[:] = np.arange(3)
    return result


def classifier(gradient, **options):
    """A softmax that is a loss. Its backward edits its output in place, in NumPy, with a name that NumPy has lost."""

    def backward(op, req, out_grad, in_data, out_data, in_grad, aux):
        one_hot = in_data[1].asnumpy().astype(np.int)[:, None] == np.arange(3)
        out_data[0][:] = gradient(out_data[0].asnumpy(), one_hot)
        op.assign(in_grad[0], req[0], out_data[0])

    shapes = lambda prop, given: ([given[0], given[0][:1]], [given[0]])  # noqa: E731
    options = {"need_top_grad": False} | options
    return classic(giving(mx.nd.softmax), backward, arguments=["data", "label"], infer_shape=shapes, **options)


def focal_gradient(chances, one_hot, slip=0):
    right = chances[one_hot][:, None]
    return (1 - right) * (1 - right - (2 + slip) * right * np.log(right)) * (chances - one_hot)


def focal_loss(output, label):
    right = output[np.arange(len(label)), label.astype(int)]
    return -((1 - right) ** 2) * np.log(right)


def sampler():
    """Makes targets, as a detector's operators do: on the host, at random, with no gradient and no dependencies."""

    def forward(op, is_train, req, in_data, out_data, aux):
        boxes = in_data[0].asnumpy()
        chosen = np.random.choice(len(boxes), 2, replace=False)
        op.assign(out_data[0], req[0], mx.nd.array(boxes[chosen]))
        op.assign(out_data[1], req[1], chosen + random.randrange(3))

    return classic(
        forward,
        lambda op, req, out_grad, in_data, out_data, in_grad, aux: op.assign(in_grad[0], req[0], 0),
        need_top_grad=False,
        outputs=["boxes", "rows"],
        infer_shape=lambda prop, given: (given, [(2, given[0][1]), (2,)]),
        declare_backward_dependency=lambda prop, *groups: [],
    )


def scattering(grad, x, xp):
    total = xp.zeros_like(x)
    xp.add.at(total, np.array([0, 0, 2]), grad)
    return total


RIGHT = {
    "a prop": square,
    "state and random numbers": lambda: classic(
        lambda op, is_train, req, in_data, out_data, aux: (
            aux[0].__iadd__(1),
            setattr(op, "gain", aux[0] + np.random.rand() + mx.nd.random.uniform()),
            op.assign(out_data[0], req[0], in_data[0] * op.gain),
        ),
        lambda op, req, out_grad, in_data, out_data, in_grad, aux: op.assign(in_grad[0], req[0], out_grad[0] * op.gain),
        aux=["count"],
        infer_shape=lambda prop, given: (given, given, [(1,)]),
    ),
    "a function": lambda: swish,
    "two outputs": lambda: best,
    "a loss as a function": lambda: softmax_loss,
    "a scaled loss": lambda: classifier(lambda chances, one_hot: (chances - one_hot) / 160),
    "a loss that forward computes": lambda: function(lambda x: (x**2).mean(), lambda x: 2 * x / x.size),
    "a logarithm": lambda: function(lambda x, xp: xp.log(x), lambda grad, x: grad / x),
    "a fast wave": lambda: function(lambda x: np.sin(60 * x), lambda grad, x: grad * 60 * np.cos(60 * x)),
    "large values": lambda: function(lambda x: np.exp(8 * x), lambda grad, output: 8 * grad * output),
    "an offset": lambda: function(lambda x: x + 100, lambda grad: grad),
    "jumps": lambda: function(lambda x: x % 0.1, lambda grad: grad),
    "a generator": lambda: function(lambda x, xp: x + xp.random.default_rng(0).random(3), lambda grad: grad),
    "host indices": lambda: function(lambda x: x[np.array([0, 0, 2])] * np.float32(1), scattering),
    "host code": lambda: function(lambda x: np.asarray(x) * np.arange(3), lambda grad: grad * [0, 1, 2], on_host=True),
}


@pytest.mark.parametrize("case", RIGHT)
@pytest.mark.parametrize("seed", [0, 1])
def test_no_false_alarm(case, seed):
    report = oarlock.check_op(RIGHT[case](), SHAPE, seed=seed)
    assert report
    assert {finding.status for finding in report.checks.values()} == {"ok"}


def test_inputs_at_a_kink_and_ties_are_no_alarm():
    relu = function(lambda x: np.maximum(x, 0), lambda grad, x: grad * (x > 0))
    for op in (relu, best):
        assert oarlock.check_op(op, [[[0, 1, 1], [-1, 0, 2]]]).checks["gradient"].status == "ok"


def test_what_cannot_be_compared_is_skipped_with_the_reason():
    unseeded = function(lambda x: x * np.random.default_rng().random(), lambda grad: grad)
    reasons = {sampler(): "makes targets", classifier(focal_gradient): "loss=", unseeded: "Two runs differ"}
    for op, reason in (reasons | {function(lambda x: x): "no backward"}).items():
        report = oarlock.check_op(op, SHAPE)
        assert (report.failures, report.warnings, report.checks["gradient"].status) == ([], [], "skipped")
        assert reason in report.checks["gradient"].detail
    raw = function(lambda x, xp: x if xp is np else xp.RawKernel("", "f"))
    assert oarlock.check_op(raw, SHAPE).checks["device"].status == "skipped"


def test_a_loss_is_held_to_the_one_that_is_stated():
    def status(gradient):
        return oarlock.check_op(classifier(gradient), SHAPE, loss=focal_loss).checks["gradient"]

    assert status(focal_gradient).status == "ok"
    assert status(lambda *arrays: focal_gradient(*arrays, slip=0.1)).status == "failed"
    assert "0.25 times" in status(lambda *arrays: focal_gradient(*arrays) / 4).detail


def declaring(dtype):
    return square(backward=None, need_top_grad=False, infer_type=lambda prop, given: (given, [dtype]))


def dependencies(choose):
    return {"declare_backward_dependency": lambda prop, *groups: choose(*groups)}


FAULTS = [
    ("runs", "failed", r"forward raised IndexError \(test_check_op.py, line", lambda: square(giving(lambda x: x[9]))),
    ("shapes", "failed", r"declared \(4, 3\), but forward assigns \(3, 4\)", lambda: square(giving(lambda x: x.T))),
    ("shapes", "failed", r"forward assigns \(3,\)", lambda: square(giving(lambda x: x.sum(axis=0)))),
    ("shapes", "failed", "two or three lists", lambda: square(infer_shape=lambda prop, given: given)),
    ("shapes", "failed", "not from their values", lambda: function(lambda x: x[x > 0.5])),
    ("shapes", "failed", "backward gave shape", lambda: function(lambda x: x, lambda grad: grad.T)),
    ("dtypes", "failed", "declared int32", lambda: declaring(np.int32)),
    ("dtypes", "warning", "declared float64", lambda: declaring(np.float64)),
    ("finite", "failed", "gradient of 'x' has 12 NaN", lambda: function(lambda x: x, lambda grad: grad / 0)),
    ("written", "failed", r"out_data\[0\] = ... only changes the list", lambda: square(rebinding)),
    ("written", "failed", "never writes 'second'", lambda: square(outputs=["first", "second"])),
    ("written", "warning", "or adds to them", lambda: square(accumulating)),
    ("written", "warning", "is_train=False", lambda: square(only_in_training)),
    ("inputs", "failed", "backward changes its input 'data'", lambda: square(backward=reusing_the_input)),
    ("inputs", "failed", "forward changes its input 'x'", lambda: function(clipping_in_place)),
    ("inputs", "failed", "forward changed its input 'x'", lambda: function(lambda x: np.add(x, 1, out=x))),
    ("runs", "failed", "must be of integer", lambda: function(lambda x: x[x[0]])),
    ("reads", "failed", r"out_grad\[0\].*need_top_grad=True", lambda: square(need_top_grad=False)),
    ("reads", "warning", r"in_data\[0\]", lambda: square(**dependencies(lambda grads, inputs, outputs: grads))),
    ("gradient", "failed", "is 0.5 times", lambda: function(lambda x: x**2, lambda grad, x: grad * x)),
    ("gradient", "failed", "is 1.02 times", lambda: function(lambda x: x**2, lambda grad, x: 2.04 * grad * x)),
    ("gradient", "failed", r"At \[\d, \d\]", lambda: function(lambda x: abs(x), lambda grad: grad)),
    ("gradient", "failed", "gets no gradient", lambda: square(backward=None)),
    ("gradient", "failed", "ignores grad", lambda: function(lambda x: x**2, lambda grad, x: 2 * x)),
    ("gradient", "failed", "ignores out_grad", lambda: classifier(np.subtract, need_top_grad=True)),
    ("gradient", "warning", "-1 times.*cross-entropy", lambda: classifier(lambda chances, hot: hot - chances)),
    ("gradient", "warning", "straight-through", lambda: function(lambda x: np.sign(x), lambda grad: grad)),
    ("grad_req", "warning", "does not add to the gradient of 'data'", lambda: square(backward=ignoring_req)),
    ("device", "failed", r"gpu\(0\) and cpu\(0\).*ctx=", lambda: square(giving(lambda x: x**2 * HOST_ONES))),
    ("device", "failed", "cannot share", lambda: square(giving(lambda x: np.from_dlpack(x) ** 2))),
    ("device", "failed", r"line \d+\): multiply got a NumPy array", lambda: function(lambda x: x * np.ones(3))),
    ("device", "failed", "Use xp in place of np", lambda: function(lambda x: np.asarray(x))),
    ("device", "failed", "Use xp in place of np", lambda: function(lambda x: np.eye(3)[x.argmax(axis=1)])),
    ("device", "failed", "got a list", lambda: function(lambda x: x * [1, 2, 3])),
    ("device", "failed", "to a slice", lambda: function(into_slices)),
    ("device", "failed", "CuPy has no 'insert'", lambda: function(lambda x, xp: xp.insert(x, 0, 1))),
    ("device", "warning", "does not seed", lambda: function(lambda x, xp: x + xp.random.rand(3))),
]


@pytest.mark.parametrize(("check", "status", "advice", "make"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_planted_fault_is_found(check, status, advice, make):
    report = oarlock.check_op(make(), SHAPE)
    assert (report.failures, report.warnings) == (([check], []) if status == "failed" else ([], [check]))
    assert bool(report) == (status != "failed")
    assert re.search(advice, report.checks[check].detail)


def test_every_input_is_checked_and_those_left_out_are_inferred():
    assert "'weight' matches" in oarlock.check_op(project, {"data": SHAPE}, {"units": 2}).checks["gradient"].detail
    swapped = function(lambda a, b: a * b, lambda grad, b: (grad * b, grad * b))
    assert (
        oarlock.check_op(swapped, [SHAPE, SHAPE]).checks["gradient"].detail.startswith("The gradient of 'b' is wrong")
    )
    forgotten = function(lambda a, b: a * b, lambda grad, b: (grad * b, None))
    assert oarlock.check_op(forgotten, [SHAPE, SHAPE]).warnings == ["gradient"]


def test_it_takes_a_class_prints_a_table_and_leaves_the_process_as_it_was(capsys):
    from oarlock._demo.focal_loss import FocalLossProp

    np.random.seed(3)
    names, data = dict(vars(np)), np.linspace(-2, 2, 12).reshape(SHAPE)
    report = oarlock.check_op(FocalLossProp, [data], {"gamma": 2}, loss=focal_loss)
    assert capsys.readouterr().out == f"{report}\n"
    assert "  gradient  ok       'data' matches at 12 points." in str(report)
    assert np.random.rand() == np.random.RandomState(3).rand()
    assert (vars(np).get("int"), np.fromstring) == (names.get("int"), names["fromstring"])
    assert oarlock.check_op("digits_focal_loss", data, quiet=True)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("absent", SHAPE), "No operator is registered"),
        ((len, SHAPE), "takes a registered name"),
        ((swish, {"y": SHAPE}), "no input 'y'"),
        ((swish, [SHAPE, SHAPE]), "takes 1 input"),
        ((swish, [4, 3]), "takes 1 input"),
        ((swish, (0, 3)), "positive lengths"),
        ((swish, SHAPE, {"bta": 1}), "Did you mean 'beta'"),
        ((function(lambda a, b: a), SHAPE), "a shape for 'b'"),
    ],
)
def test_a_wrong_call_is_an_error(arguments, advice):
    with pytest.raises((TypeError, ValueError, mx.MXNetError), match=advice):
        oarlock.check_op(*arguments)
