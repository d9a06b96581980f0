"""`mx.np.ndarray`: indexing, printing, copies, and NumPy's protocols."""

import copy
import pickle

import numpy as onp
import pytest

import oarlock_mx as mx
from oarlock_mx import np, npx

VALUES = onp.arange(60, dtype="float32").reshape(3, 4, 5)
KEYS = """
    (); 1; -1, 2, 3; ::-1, 1:3; ..., None, 0; 2:2; None; [2, 0]; :, [1, -1]; [0, 1], :, [2, 3]; 1, :, [2, 3];
    :, [[0], [1]], [2, 3]; :, 1, [2, 3]; [True, False, True]; :, VALUES[0] > 7; True; 0, False; []; :, [1], None, [2]
"""


class Applying(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def hybrid_forward(self, F, *arrays):
        return self.function(F, *arrays)


def applied(function, hybrid, *arrays):
    block = Applying(function)
    block.hybridize(hybrid)
    return mx.use_np(block)(*arrays)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("text", [each.strip() for each in KEYS.split(";")])
def test_a_key_selects_what_it_does_in_numpy(text, hybrid, ctx):
    key, array = eval(f"onp.s_[{text}]"), np.array(VALUES)
    array.attach_grad()
    with mx.autograd.record():
        selected = applied(lambda F, x: x[key], hybrid, array)
    selected.backward()
    onp.testing.assert_array_equal(selected.asnumpy(), VALUES[key], strict=True)
    written = np.zeros(VALUES.shape)
    written[key] = 1
    assert written.asnumpy().sum() == VALUES[key].size and (array.grad.asnumpy() == written.asnumpy()).all()


@pytest.mark.parametrize("hybrid", [False, True])
def test_arrays_as_keys(hybrid, ctx):
    array, rows = np.array(VALUES), np.array([1, 0, 1])
    assert applied(lambda F, x, i: x[:, i], hybrid, array, rows).tolist() == VALUES[:, [1, 0, 1]].tolist()
    assert applied(lambda F, x: x[x[..., 0] > 30], hybrid, array).tolist() == VALUES[VALUES[..., 0] > 30].tolist()
    assert applied(lambda F, x: F.npx.nonzero(x > 57), hybrid, array).tolist() == [[2, 3, 3], [2, 3, 4]]
    assert applied(lambda F, x: F.npx.nonzero(x[:0]), hybrid, array).shape == (0, 3)


@pytest.mark.parametrize("hybrid", [False, True])
def test_extensions(hybrid):
    array = np.array(VALUES)
    assert applied(lambda F, x: F.npx.reshape(x, (-2, -6, 2, -1, -4)), hybrid, array).shape == (3, 2, 2, 5)
    assert applied(lambda F, x: F.npx.reshape(x, (-1, -5), reverse=True), hybrid, array).shape == (3, 20)
    assert applied(lambda F, x: F.npx.random.normal_n(x, 0, 2), hybrid, array).tolist() == [VALUES.tolist()] * 2
    assert applied(lambda F, x: F.npx.random.bernoulli(x), hybrid, np.array([0, 1])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="is negative"):
        applied(lambda F, x: x * F.npx.constraint_check(x > 0, "is negative"), hybrid, array)


def test_printing():
    assert repr(np.array([1, 2], "int32")) == "array([1, 2], dtype=int32)"
    assert repr(np.zeros((0, 3))) == "array([], shape=(0, 3))"
    assert (repr(np.array(1.5)), f"{np.array(1.5):.2f}", str(np.array([1]) > 0)) == ("array(1.5)", "1.50", "[ True]")


def test_copies_have_their_own_memory(tmp_path):
    array = np.array(2)
    npx.save(tmp_path / "file", {"x": array})
    copies = [
        copy.copy(array),
        copy.deepcopy(array),
        pickle.loads(pickle.dumps(array)),
        npx.load(tmp_path / "file")["x"],
    ]
    array += 1
    assert all(type(each) is np.ndarray and each.shape == () and each == 2 for each in copies)


def test_numpys_functions_call_ours():
    array = np.array([1, 2])
    array.attach_grad()
    with mx.autograd.record():
        total = onp.sum(onp.full(2, 3.0) * onp.square(array))
        with pytest.raises(ValueError, match="gradient of reduce"):
            onp.add.reduce(array)
    total.backward()
    assert total.dtype == "float32" and array.grad.tolist() == [6, 12]


def test_numpy_computes_the_rest_on_the_host():
    array, host = np.array([1, 2]), onp.ones(2)
    host += array
    onp.copyto(array, host)
    assert type(host) is onp.ndarray and array.tolist() == [2, 3]
    assert type(onp.add.accumulate(array)) is np.ndarray
