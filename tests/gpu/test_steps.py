"""Whole training steps on a GPU: graphs, transfers, and what keeps the card busy."""

import functools

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock import sources
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.optim import flat
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.transfers import PinnedInbox
from tests.support import jobs
from tests.support.compare import assert_close
from tests.support.custom_operators import passing_through
from tests.support.data_files import image_records
from tests.support.training import fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fit_sharded(**changes):
    net, settings = jobs.sharded_job()
    return fit(net, **settings | {"epochs": 3, "shuffle": True} | changes)


def test_a_job_with_graphs_around_its_custom_operator_matches_the_cpu():
    on_gpu = fit_sharded()
    with mx.cpu():
        on_cpu = fit_sharded()
    assert_close(
        [on_gpu.params, on_gpu.train, on_gpu.validation], [on_cpu.params, on_cpu.train, on_cpu.validation], 1e-4
    )
    assert on_gpu.kernels["step", "cuda graph"] == 3
    assert {kernel for _, kernel in on_gpu.kernels} == {"cudnn", "cublas", "cuda", "python", "cuda graph"}


@pytest.mark.parametrize(("dtype", "rows", "tolerance"), [("float32", 73, 1e-4), ("float16", 14, 5e-3)])
def test_sync_batch_norm_meets_between_graphs_and_not_in_a_kernels_trial(new_process, dtype, rows, tolerance):
    (plain, settings), (synchronized, _) = jobs.normalized_job(False, rows), jobs.normalized_job(True)
    in_parts = fit(synchronized, shards=4, dtype=dtype, **settings)
    # Over several steps, TF32's rounding flips ReLUs, so the plain BatchNorm must have it too.
    with mx.gpu() if dtype == "float32" else mx.cpu():
        whole = fit(plain, **settings)
    assert_close([in_parts.params, in_parts.validation], [whole.params, whole.validation], tolerance)
    assert in_parts.kernels["BatchNorm", "cuda"] == 3


def test_sync_batch_norm_in_one_shard_is_part_of_the_graph():
    net, settings = jobs.normalized_job(True, 70)
    alone, in_parts = (fit(net, shards=shards, **settings).kernels["step", "cuda graph"] for shards in (1, 2))
    assert alone == 1 < in_parts


def test_an_operator_that_cannot_be_captured_runs_between_two_graphs():
    def job():
        net = jobs.classifier(lambda hidden: mx.sym.linalg.gemm2(hidden, mx.sym.var("mix_weight", shape=(3, 3))))
        return fit(net, jobs.rows(48), 8)

    on_gpu = job()
    with mx.cpu():
        on_cpu = job()
    assert_close(on_gpu.params, on_cpu.params, 1e-4)
    assert on_gpu.kernels["step", "cuda graph"] == 3


def test_graphs_that_differ_from_the_plain_run_are_dropped(gpu, monkeypatch):
    """This kernel counts its calls in Python, which a replay does not do."""
    calls = []

    def bind_forward(kernel, operands):
        return lambda: calls.append(None) or operands.outputs[0].fill(len(calls))

    monkeypatch.setattr(PortableKernel, "bind_forward", bind_forward)
    executor = GraphExecutor(Planner(mx.sym.cos(mx.sym.Variable("x"))._graph, gpu, {}), {}, {})

    def step():
        program = executor.step({"x": np.zeros(1, "f")}, False)
        return gpu.to_host(program.array(program.plan.outputs[0])).item()

    with pytest.warns(UserWarning, match="CUDA graphs are not used: their results differ"):
        assert [step() for _ in range(5)] == [1, 2, 3, 5, 6]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_step_never_waits_for_the_gpu(dtype, simulation):
    class Watching(SoloExchange):
        def pull(self, note=None):
            counts.append((simulation.stalls, simulation.graph_launches))
            return super().pull(note)

    counts = []
    net = jobs.classifier(lambda hidden: mx.sym.Dropout(mx.sym.BatchNorm(hidden)))
    fit(net, jobs.rows(80), 8, shards=2, metrics="acc", optimizer="adam", dtype=dtype, exchange=Watching)
    assert np.diff(counts[4:], axis=0).tolist() == [[0, 2]] * 5


def test_buckets_leave_in_order_while_backward_still_runs(monkeypatch):
    happened = []

    class Overlapping(SoloExchange):
        overlaps = True

        def push(self, bucket):
            happened.append(bucket)

    monkeypatch.setattr(flat, "BUCKET_BYTES", 400)
    watch = passing_through(lambda phase, *_: phase == "backward" and happened.append("backward"))
    net = jobs.classifier(lambda hidden: mx.sym.FullyConnected(watch(hidden), num_hidden=3))
    fit(net, jobs.rows(40), 8, shards=2, exchange=Overlapping)
    assert happened[:4] == happened[-4:] == ["backward", 0, "backward", 1]


def test_a_custom_operator_gets_the_graphs_own_memory_through_dlpack(gpu):
    shared = []
    watch = passing_through(lambda phase, call, data: shared.append(gpu.xp.from_dlpack(data).data.ptr))
    data = mx.nd.ones((2, 2))
    watch(mx.sym.Variable("data")).eval(data=data)
    assert shared == [data._data.data.ptr]


def test_running_out_of_memory_names_the_node_and_suggests_shards(gpu):
    huge = mx.sym.broadcast_to(mx.sym.Variable("data"), shape=(2**20, 2**20), name="blow_up")
    executor = GraphExecutor(Planner(mx.sym.max(huge)._graph, gpu, {}), {}, {})
    with pytest.raises(mx.MXNetError, match=r"Out of memory on gpu\(0\).* 'blow_up' .* 4,194,304.0 MiB.* More shards"):
        executor.step({"data": np.ones((1, 1), "f")}, False)


class Doubled(sources.ImageRecords):
    def read(self, indices, rng):
        feeds = super().read(indices, rng)
        return feeds | {"data": 2 * feeds["data"]}


@pytest.mark.parametrize(("kind", "goes_as_bytes"), [(sources.ImageRecords, True), (Doubled, False)])
@pytest.mark.parametrize("first", [mx.sym.identity, functools.partial(mx.sym.Convolution, kernel=(3, 3), num_filter=4)])
def test_images_go_as_bytes_and_train_as_on_the_cpu(kind, goes_as_bytes, first, tmp_path, monkeypatch):
    options = {"rand_crop": True, "rand_mirror": True, "max_random_contrast": 0.3, "max_random_illumination": 20}
    source = kind(image_records(tmp_path, 10)[0], (3, 12, 14), mean_r=120, mean_b=90, std_g=2, scale=0.01, **options)
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(first(mx.sym.var("data")), num_hidden=10), name="softmax")
    staged, stage = set(), PinnedInbox.stage
    monkeypatch.setattr(
        PinnedInbox, "stage", lambda box, parts: staged.add(type(parts[0]["data"])) or stage(box, parts)
    )
    on_gpu = fit(net, source, 4, shards=2, epochs=2)
    with mx.cpu():
        on_cpu = fit(net, source, 4, shards=2, epochs=2)
    assert_close(on_gpu.params, on_cpu.params, 1e-4)
    assert staged == {ByteImages if goes_as_bytes else np.ndarray}


def test_a_hybridized_block_is_replayed_from_two_graphs_and_trains_as_on_the_cpu(simulation):
    def train():
        mx.random.seed(0)
        net, losses, launches = mx.gluon.nn.HybridSequential(), [], []
        net.add(mx.gluon.nn.Conv2D(8, 3), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Dropout(0.2), mx.gluon.nn.Dense(3))
        net.initialize(mx.init.Xavier())
        net.hybridize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
        for _ in range(10):
            with mx.autograd.record():
                loss = (net(mx.nd.random.normal(shape=(4, 3, 6, 6))) ** 2).sum()
            loss.backward()
            trainer.step(4)
            losses.append(loss.asnumpy())
            launches.append(simulation.graph_launches)
        return losses, launches[-1] - launches[-2]

    on_gpu, graphs = train()
    with mx.cpu():
        on_cpu = train()[0]
    assert_close(on_gpu, on_cpu, 1e-4)
    assert graphs == 2
