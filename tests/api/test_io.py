import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx


def real_rows(iterator):
    return [row for batch in iterator for row in batch.data[0].asnumpy()[: iterator.batch_size - batch.pad].tolist()]


@given(st.integers(0, 12), st.integers(1, 15), st.booleans())
def test_a_padded_pass_gives_each_row_once_with_its_label(rows, batch_size, shuffle):
    iterator = mx.io.NDArrayIter(np.arange(rows), np.arange(rows), batch_size, shuffle)
    assert sorted(real_rows(iterator)) == list(range(rows))
    iterator.reset()
    for batch in iterator:
        assert batch.data[0].shape == (batch_size,)
        np.testing.assert_array_equal(batch.data[0], batch.label[0])


@given(st.integers(1, 9), st.integers(1, 12), st.booleans(), st.integers(1, 2))
def test_rolling_over_loses_no_row(rows, batch_size, shuffle, resets):
    iterator = mx.io.NDArrayIter(np.arange(rows), None, batch_size, shuffle, "roll_over")
    seen = []
    for _ in range(batch_size):
        seen += real_rows(iterator)
        for _ in range(resets):
            iterator.reset()
    assert sorted(seen) == sorted(list(range(rows)) * batch_size)


def test_discard_leaves_out_the_short_batch():
    assert real_rows(mx.io.NDArrayIter(np.arange(5), None, 2, last_batch_handle="discard")) == [0, 1, 2, 3]


def test_hard_reset_drops_what_would_roll_over():
    iterator = mx.io.NDArrayIter(np.arange(5), None, 2, last_batch_handle="roll_over")
    first = real_rows(iterator)
    iterator.hard_reset()
    assert real_rows(iterator) == first


def test_batches_are_on_the_host_whatever_the_current_context():
    with mx.gpu(3):
        batch = next(mx.io.NDArrayIter(np.ones((2, 2)), np.ones(2), shuffle=True))
    assert [array.context for array in batch.data + batch.label] == [mx.cpu(), mx.cpu()]


def test_editing_a_batch_leaves_the_data_alone(ctx):
    iterator = mx.io.NDArrayIter(mx.nd.array([1, 2]), batch_size=2)
    next(iterator).data[0][:] = 0
    iterator.reset()
    assert real_rows(iterator) == [1, 2]


def test_a_subclass_may_define_only_the_parts_of_a_batch():
    class Countdown(mx.io.DataIter):
        left = 3

        def iter_next(self):
            self.left -= 1
            return self.left > 0

        def getdata(self):
            return [self.left]

    assert [(batch.data, batch.label, batch.pad) for batch in Countdown()] == [([2], None, None), ([1], None, None)]


def test_a_description_is_a_pair_that_keeps_its_dtype_through_pickle():
    desc = pickle.loads(pickle.dumps(mx.io.DataDesc("data", (2, 3), "int32", "NT")))
    assert (desc, desc.dtype, desc.layout) == (("data", (2, 3)), "int32", "NT")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: mx.io.NDArrayIter(np.ones(3), np.ones(2)), "'data' has 3, 'softmax_label' has 2"),
        (lambda: mx.io.NDArrayIter(None), "at least one array"),
        (lambda: mx.io.NDArrayIter([1, 2]), "several inputs"),
        (lambda: mx.io.NDArrayIter(np.ones(3), batch_size=0), "batch_size"),
        (lambda: mx.io.NDArrayIter(np.ones(3), last_batch_handle="keep"), "'keep'"),
        (lambda: mx.io.NDArrayIter(np.ones(3), layout="TNC"), "'TNC'"),
        (lambda: mx.io.NDArrayIter(np.ones(3)).getdata(), "iter_next"),
        (lambda: mx.io.DataBatch(mx.nd.array([1])), "list of arrays"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((TypeError, ValueError, mx.MXNetError), match=message):
        attempt()
