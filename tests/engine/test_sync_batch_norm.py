"""SyncBatchNorm over any cut of a batch is BatchNorm over all of it."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.meeting import meeting_at
from oarlock_engine.operators.nn.batch_norm import BatchNormOp
from oarlock_engine.operators.nn.sync_batch_norm import SyncBatchNormOp
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import DataParallel
from oarlock_engine.parallel.group import ExecutorGroup, ShardBatch
from oarlock_engine.parallel.replica import Replica
from oarlock_engine.runtime.eager import EagerCall
from oarlock_engine.runtime.randomness import RandomStream
from oarlock_engine.support.errors import EngineError, NodeError
from oarlock_mx import gluon
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import define
from tests.support.thread_peers import on_threads
from tests.support.training import fit


def synchronized(data, **attributes):
    return mx.sym.contrib.SyncBatchNorm(data, fix_gamma=False, key="norm", name="norm", **attributes)


def plain(data):
    return mx.sym.BatchNorm(data, fix_gamma=False, name="norm")


def eager_step(op, data, grad):
    states = [np.full(4, n, "f") for n in (2, 1, 0, 1)]
    call = EagerCall(op, HOST, [data, *states], is_train=True, wanted=[True] * 5)
    return [*call.take_outputs(), *call.backward([grad])[:3], *states[2:]]


@pytest.mark.parametrize(("centre", "tolerance"), [(0, 1e-5), (1e4, 2e-3)])
def test_parts_on_tuned_and_portable_kernels_and_with_no_rows(centre, tolerance):
    data, grad = np.random.default_rng(0).normal(size=(2, 20, 4, 16, 16)).astype("f")
    data += centre + np.arange(20).reshape(-1, 1, 1, 1) / 10
    cut = [slice(0, 17), slice(17, 17), slice(17, 20)]

    def part(peers):
        with meeting_at(lambda name, ndev, array: peers.gather(array)):
            rows = cut[peers.rank]
            return eager_step(SyncBatchNormOp(fix_gamma=False, ndev=3, key="norm"), data[rows], grad[rows])

    outputs, grads, gammas, betas, means, variances = zip(*(each.result() for each in on_threads(3, part)))
    whole = eager_step(BatchNormOp(fix_gamma=False), data, grad)
    assert_close([np.concatenate(outputs), np.concatenate(grads), sum(gammas), sum(betas)], whole[:4], tolerance)
    for states in zip(means, variances):
        assert_close(list(states), whole[4:], 1e-5)


@pytest.mark.parametrize(("is_train", "attributes"), [(False, {}), (True, {"use_global_stats": True})])
def test_with_the_moving_statistics_it_meets_nobody(is_train, attributes):
    arrays = [mx.nd.array([[1], [3]]), *(mx.nd.full(1, n) for n in (1, 0, 1, 4))]
    with meeting_at(lambda *_: pytest.fail("it met")), mx.autograd.record(is_train):
        output = mx.nd.contrib.SyncBatchNorm(*arrays, ndev=2, key="norm", eps=0, **attributes)
    assert output.asnumpy().tolist() == [[0], [1]]


def test_its_third_output_is_the_variance():
    data = mx.nd.array([[1], [5], [6]])
    data.attach_grad()
    grads = []
    for shown in (False, True):
        with mx.autograd.record():
            states = mx.nd.ones(1), mx.nd.zeros(1), mx.nd.zeros(1), mx.nd.ones(1)
            outputs = mx.nd.contrib.SyncBatchNorm(data, *states, key="norm", output_mean_var=shown)
        (outputs[0] if shown else outputs).backward(mx.nd.array([[1], [0], [2]]))
        grads.append(data.grad.asnumpy())
    assert_close([outputs[1].asscalar(), outputs[2].asscalar(), grads[1]], [4, 14 / 3, grads[0]], 1e-5)


@pytest.mark.parametrize(("dtype", "rows", "tolerance"), [("float32", 73, 1e-5), ("bfloat16", 14, 1e-2)])
def test_a_jobs_shards_are_one_batch(dtype, rows, tolerance):
    (whole, settings), (in_parts, _) = jobs.normalized_job(False, rows), jobs.normalized_job(True)
    expected, result = fit(whole, dtype=dtype, **settings), fit(in_parts, shards=4, dtype=dtype, **settings)
    assert_close([result.params, result.validation], [expected.params, expected.validation], tolerance)
    assert result.kernels.keys() == expected.kernels.keys()


def in_a_loop(norm):
    def looped(data):
        return mx.sym.contrib.foreach(lambda row, _: (norm(row), []), mx.sym.stack(data, data * data), [])[0].sum(0)

    return looped


@pytest.mark.parametrize("place", [lambda norm: norm, in_a_loop])
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_a_modules_contexts_are_one_batch(place, grad_req):
    data, labels = jobs.rows(7)
    batch = mx.io.DataBatch([mx.nd.array(data)], [mx.nd.array(labels)])

    def results(norm, contexts):
        module = mx.mod.Module(jobs.classifier(place(norm)), context=[mx.cpu(i) for i in range(contexts)])
        module.bind([("data", data.shape)], [("softmax_label", (7,))], inputs_need_grad=True, grad_req=grad_req)
        mx.random.seed(0)
        module.init_params(mx.init.Normal(1))
        module.init_optimizer()
        module.forward_backward(batch)
        module.forward(batch, is_train=True)
        module.backward()
        module.update()
        arguments, states = module.get_params()
        arrays = arguments | states | {"output": module.get_outputs()[0], "grad": module.get_input_grads()[0]}
        return {name: array.asnumpy() for name, array in arrays.items()}

    assert_close(results(synchronized, 3), results(plain, 1), 1e-4)


def on_two_workers(net, steps):
    """The outcome of each step, which is given a worker's group and a batch for each of its two shards."""

    def worker(peers):
        layout = FlatLayout({"norm_gamma": (1,), "norm_beta": (1,)}, FLOAT32)
        parallel, shards = DataParallel(HOST, layout, peers.exchange(HOST, layout)), range(4)[2 * peers.rank :][:2]
        values = {name: np.ones(1, "f") for name in (*layout.shapes, *net.list_auxiliary_states())}
        replica = Replica(parallel, shards, values, net.list_auxiliary_states())
        group, outcomes = ExecutorGroup(Planner(net._graph, HOST, {}), replica), []
        for rows in steps:
            feeds = {shard: {"data": np.full((1, 1), rows[shard], "f")} for shard in shards if shard < len(rows)}
            try:
                batches = [ShardBatch(*each, RandomStream(0)) for each in feeds.items()]
                outcomes.append(group.predict(batches, lambda _, outputs: outputs[0].item(), True))
            except EngineError as error:
                outcomes.append(error)
        return outcomes, [aux["norm_moving_mean"].item() for aux in replica.aux.values()]

    return [each.result() for each in on_threads(2, worker)]


def test_a_worker_with_no_rows_comes_to_the_meetings_and_keeps_the_statistics():
    net = synchronized(mx.sym.Variable("data"), eps=0, momentum=0.5)
    assert on_two_workers(net, [[2, 4]]) == [([[0, 2]], [2, 2]), ([[]], [2, 2])]


@pytest.mark.parametrize("shard", range(4))
@pytest.mark.parametrize("fails_after_meeting", [False, True])
def test_a_shard_that_fails_releases_the_others_for_the_next_batch(shard, fails_after_meeting):
    def forward(op, is_train, req, in_data, out_data, aux):
        if in_data[0].asscalar() > 2.5:
            raise ValueError("too large")
        op.assign(out_data[0], req[0], in_data[0])

    checked, data = define(forward, None), mx.sym.Variable("data")
    net = checked(synchronized(data, eps=0)) if fails_after_meeting else synchronized(checked(data), eps=0)
    workers = on_two_workers(net, [np.eye(4)[shard] * 9, [0, 0, 2, 2]])
    for rank, ((error, _), _) in enumerate(workers):
        assert "too large" in str(error)
        assert isinstance(error, NodeError) == (rank == shard // 2)
    assert [outcomes[1] for outcomes, _ in workers] == [[0, 0], [2, 2]]


def test_shards_that_take_different_branches_are_named():
    data = mx.sym.Variable("data")
    net = mx.sym.contrib.cond(data.sum() > 0, lambda: synchronized(data), lambda: data * 2)
    for (error,), _ in on_two_workers(net, [[1, 1, 1, -1]]):
        assert "shard 0 is at the forward of SyncBatchNorm 'norm', and shard 3 is at its end" in str(error)


def test_the_gluon_layer_trains_in_a_job_as_batch_norm_does():
    def trained(layer, shards):
        net = gluon.nn.HybridSequential(prefix="net_")
        with net.name_scope():
            net.add(gluon.nn.Dense(5, use_bias=False), layer(prefix="norm_"), gluon.nn.Dense(3))
        symbol = mx.sym.SoftmaxOutput(net(mx.sym.Variable("data")), name="softmax")
        return fit(symbol, jobs.rows(26), 8, shards=shards).params

    assert_close(trained(gluon.contrib.nn.SyncBatchNorm, 3), trained(gluon.nn.BatchNorm, 1), 1e-5)
