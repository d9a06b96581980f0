"""A GPU notes an index out of range, and the next read raises."""

import pytest

import oarlock_mx as mx
from oarlock_mx import nd, sym

USES = {
    "take": lambda F, data, index: F.take(data, index, mode="raise"),
    "gather_nd": lambda F, data, index: F.gather_nd(data, index),
    "scatter_nd": lambda F, data, index: F.scatter_nd(data, index, shape=(2,)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("read", [nd.NDArray.asnumpy, nd.NDArray.wait_to_read, lambda array: array.copyto(mx.cpu())])
def test_the_next_read_raises_once(use, read):
    wrong = USES[use](nd, nd.array([5, 6]), nd.array([[0, -7]]))
    right = USES[use](nd, nd.array([5, 6]), nd.array([[1, 0]]))
    with pytest.raises(IndexError, match=f"{use}.*index -7 is out of range: it must lie between 0 and 1"):
        read(wrong)
    assert right.asnumpy().ravel().tolist() == [6, 5]


def test_a_block_that_runs_as_cuda_graphs_still_notes_it(gpu, recwarn):
    block = mx.gluon.SymbolBlock(USES["take"](sym, sym.var("a") * 2, sym.var("i")), [sym.var("a"), sym.var("i")])
    for _ in range(5):
        assert block(nd.array([5, 6]), nd.array([1])).asscalar() == 12
    assert not recwarn
    wait = gpu.fetch(block(nd.array([5, 6]), nd.array([2]))._data)
    with pytest.raises(mx.MXNetError, match="index 2 is out of range"):
        wait()
