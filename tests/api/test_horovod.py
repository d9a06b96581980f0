"""Horovod as a group of one, and what follows from the replicas' hosts and sizes. tests/scripts runs real replicas."""

import copy
import socket
import threading

import numpy as np
import pytest

import oarlock_mx as mx
import oarlock_mx.horovod.mxnet as hvd
from oarlock_mx.horovod._group import Group, ReduceOp
from oarlock_mx.optimizer._base import is_built_in
from tests.support import jobs
from tests.support.thread_peers import on_threads


@pytest.fixture(autouse=True)
def initialized():
    hvd.init()
    yield
    hvd.shutdown()


def test_a_group_of_one():
    assert [hvd.rank(), hvd.local_rank(), hvd.cross_rank(), hvd.size(), hvd.local_size()] == [0, 0, 0, 1, 1]
    values = mx.nd.array([[1], [2]])
    results = hvd.allreduce(values), hvd.allgather(values), hvd.broadcast(values, 0), hvd.alltoall(values)
    scaled = hvd.allreduce(values, prescale_factor=2, postscale_factor=3)
    values[:] = 0
    assert [result.asnumpy().tolist() for result in (*results, scaled)] == [[[1], [2]]] * 4 + [[[6], [12]]]
    assert (hvd.broadcast_object("own"), hvd.allgather_object(7)) == ("own", [7])


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("hvd.shutdown(), hvd.rank()", ValueError, r"hvd.init\(\)"),
        ("hvd.init([1])", mx.MXNetError, "comm"),
        ("hvd.allreduce(np.ones(2))", TypeError, "ndarray"),
        ("hvd.allreduce(ones, average=True, op=hvd.Sum)", ValueError, "not both"),
        ("hvd.allreduce(ones, op=hvd.Adasum)", mx.MXNetError, "Adasum"),
        ("hvd.allreduce(ones, op='sum')", ValueError, "hvd.Average"),
        ("hvd.allreduce(ones, process_set=[0])", mx.MXNetError, "process_set"),
        ("hvd.ProcessSet([0])", mx.MXNetError, "ProcessSet"),
        ("hvd.broadcast(ones, 1)", ValueError, "root_rank"),
        ("hvd.alltoall(ones, [3])", mx.MXNetError, "at most 2"),
        ("hvd.broadcast_parameters([ones])", ValueError, "dict"),
        ("hvd.DistributedOptimizer('sgd')", TypeError, "Optimizer"),
        ("hvd.DistributedTrainer({}, 'sgd', gradient_predivide_factor=0)", ValueError, "positive"),
    ],
)
def test_errors_say_what_is_wrong(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, {"hvd": hvd, "np": np, "ones": mx.nd.ones(2)})


def test_a_module_keeps_its_fused_update_unless_a_subclass_has_a_part_in_it():
    class Counting(hvd.DistributedOptimizer):
        def _do_allreduce(self, index, grad):
            summed.append(index)

    def is_fused(wrapper):
        module = mx.mod.Module(jobs.classifier())
        optimizer = copy.deepcopy(wrapper(mx.optimizer.SGD(rescale_grad=1 / 24)))
        module.fit(mx.io.NDArrayIter(*jobs.rows(), 24), optimizer=optimizer, kvstore=None, num_epoch=1)
        return is_built_in(module._updater.optimizer)

    summed = []
    assert [is_fused(hvd.DistributedOptimizer), is_fused(Counting)] == [True, False]
    assert summed == [0, 1]


def test_local_and_cross_ranks_follow_the_hosts(monkeypatch):
    own = threading.local()
    monkeypatch.setattr(socket, "gethostname", lambda: own.host)

    def ranks(peers):
        own.host = "abaab"[peers.rank]
        group = Group(peers)
        return group.local_rank, group.local_size, group.cross_rank, group.cross_size

    expected = [(0, 3, 0, 2), (0, 2, 1, 2), (1, 3, 0, 2), (2, 3, 0, 1), (1, 2, 1, 2)]
    assert [each.result() for each in on_threads(5, ranks)] == expected


def test_sums_that_grow_share_few_exchanges():
    def sums(peers):
        group = Group(peers)
        for size in range(70_000, 140_000, 7_000):
            values = mx.nd.full(size, peers.rank + 1)
            group.reduce("allreduce", [values], ReduceOp.Average)
            assert (values.asnumpy() == 1.5).all()
        return peers.exchanges

    assert [each.result() for each in on_threads(2, sums)] == [2, 2]
