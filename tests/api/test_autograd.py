import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import oarlock_mx as mx
from oarlock_mx import autograd, nd


def variable(values):
    array = nd.array(values)
    array.attach_grad()
    return array


def grad_of(array):
    return array.grad.asnumpy().tolist()


@given(arrays.basic_indices((3, 4, 2), allow_newaxis=True) | arrays.integer_array_indices((3, 4, 2)))
def test_an_index_sends_each_gradient_to_the_element_that_it_read(index):
    positions = np.arange(24).reshape(3, 4, 2)
    x = variable(positions)
    with autograd.record():
        y = x[index]
    y.backward(y + 1)
    read = np.ravel(positions[index])
    np.testing.assert_array_equal(x.grad.asnumpy().ravel(), np.bincount(read, read + 1, minlength=24))


def test_changing_an_input_before_the_backward_leaves_the_gradient_right(ctx):
    x, factor = variable([1, 2]), nd.array([3, 4])
    with autograd.record():
        y = x * x * factor
    x[:] = factor[:] = 0
    y.backward()
    assert grad_of(x) == [6, 16]


def test_writes_while_recording_are_differentiated(ctx):
    x = variable([1, 2])
    with autograd.record():
        table = nd.zeros((3, 2))
        table[0:2] = x * x
        table[1, 0] = 5
        table[2] = x[1]
        table *= x
    table.backward()
    assert grad_of(x) == [3 + 5 + 2, 12 + 12 + 4 + 1]


def test_a_write_that_the_record_cannot_follow_is_an_error():
    x = variable([1, 2])
    with autograd.record():
        with pytest.raises(mx.MXNetError, match="gradient attached"):
            x += 1
        with pytest.raises(mx.MXNetError, match="gradient attached"):
            x[0:1][:] = 0
        y, buffer = x * 2, nd.zeros((2, 2))
        y.reshape(2, 1)[0] = 0
        buffer[0][:] = x
        for changed in (y, buffer):
            with pytest.raises(mx.MXNetError, match="changed in place"):
                changed.sum()
        assert buffer.detach().sum().asscalar() == 3


def test_a_backward_releases_the_record_unless_it_is_retained():
    x = variable([1])
    with autograd.record():
        shared = x * 2
        first, second = shared * 3, shared * 4
    first.backward(retain_graph=True)
    first.backward()
    assert grad_of(x) == [6]
    for head in (first, second):
        with pytest.raises(mx.MXNetError, match="retain_graph=True"):
            head.backward()


def test_a_record_may_be_deeper_than_the_stack():
    y = x = variable([1])
    with autograd.record():
        for _ in range(3000):
            y = y.reshape(1)
    y.backward()
    assert grad_of(x) == [1]


def test_dropout_goes_backward_through_the_mask_that_it_drew(ctx):
    x = variable(np.ones(100))
    with autograd.record():
        y = nd.Dropout(x, p=0.5)
    y.backward()
    assert set(grad_of(x)) == {0, 2}
    assert grad_of(x) == y.asnumpy().tolist()


def test_modes_belong_to_a_thread():
    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.extend([autograd.is_recording(), autograd.is_training()]))
        thread.start()
        thread.join(10)
        assert autograd.is_recording()
    assert seen == [False, False]


def test_refusals_name_their_cause():
    class Wrong(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * 2

        def backward(self, grad):
            return grad[:1]

    x = variable([1, 2])
    with autograd.record():
        y, z = x * x, Wrong()(x)
    (slope,) = autograd.grad(y, x, create_graph=True)
    assert slope.asnumpy().tolist() == [2, 4]
    with autograd.record():
        penalized = y + slope * slope
    penalized.backward(retain_graph=True)
    assert x.grad.asnumpy().tolist() == [10, 20]
    with pytest.raises(mx.MXNetError, match="not computed from variable 0"):
        autograd.grad(y, variable([1]))
    with pytest.raises(mx.MXNetError, match=r"head gradient of shape \(3,\)"):
        y.backward(nd.ones(3))
    with pytest.raises(mx.MXNetError, match=r"Wrong\.backward gave"):
        z.backward()
    x[:] = 0
    with pytest.raises(mx.MXNetError, match="saved for backward was changed"):
        z.backward()
