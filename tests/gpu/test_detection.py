"""Suppression and matching on a GPU, against the host, on sizes that cross their blocks' edges."""

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.runtime.executor import GraphExecutor
from tests.operators.random_detection import KINDS, problem, run
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def on_cpu(*arguments):
    with mx.cpu():
        return run(mx, *arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_random_problems(kind):
    for seed in range(16):
        arguments = problem(kind, seed)
        assert_close(run(mx, *arguments), on_cpu(*arguments), where=f"seed {seed}")


def test_matching_with_more_seekers_than_threads():
    arguments = "bipartite_matching", [np.random.default_rng(0).random((260, 270), "f")], {"threshold": 0.99}
    assert_close(run(mx, *arguments), on_cpu(*arguments))


def graphs_of_steps(gpu, kind):
    """Runs a problem as a step until it is captured, and then checks it on other values."""
    op, arrays, attributes = problem(kind, 2)
    names = [f"in{index}" for index in range(len(arrays))]
    first, *rest = map(mx.sym.Variable, names)
    output = getattr(mx.sym.contrib, op)(first * 1, *rest, **attributes)[0] * 1
    dtypes = {name: array.dtype for name, array in zip(names, arrays)}
    executor = GraphExecutor(Planner(output._graph, gpu, dtypes), {}, {})
    for _ in range(3):
        executor.step(dict(zip(names, arrays)), False)
    arrays[0] = arrays[0] * np.float32(0.8)
    program = executor.step(dict(zip(names, arrays)), False)
    assert_close(gpu.to_host(program.array(program.plan.outputs[0])), on_cpu(op, arrays, attributes)[0])
    return program.whole_step.graphs, {kernel for _, kernel in program.plan.kernels}


@pytest.mark.parametrize("kind", KINDS)
def test_each_is_captured_whole_in_a_cuda_graph(kind, gpu):
    assert graphs_of_steps(gpu, kind) == (1, {"cuda", "portable"})


@pytest.mark.parametrize("kind", ["target", "detection", "proposals", "nms", "matching"])
def test_loops_that_fail_their_trial_give_way_to_the_host_between_two_graphs(kind, gpu, new_process, monkeypatch):
    monkeypatch.setattr("oarlock_engine.backends.cuda.greedy.suppress", lambda *arguments: None)
    with pytest.warns(UserWarning, match="its 'suppress' chooses differently") as warned:
        assert graphs_of_steps(gpu, kind) == (2, {"cuda", "host"})
    assert len(warned) == 1


def test_portable_kernels_launch_none_of_our_sources(monkeypatch):
    monkeypatch.setenv("OARLOCK_KERNELS", "portable")
    monkeypatch.delattr("oarlock_engine.backends.cuda.greedy.match_anchors")
    assert_close(run(mx, *problem("target", 0)), on_cpu(*problem("target", 0)))
