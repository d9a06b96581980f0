import contextlib

import cupy
import cupyx
import numpy as np
import pytest
from cupy import simulation
from cupy.cuda import Event, MemoryPool, Stream, using_allocator


def captured(work):
    with Stream(non_blocking=True) as stream:
        stream.begin_capture()
        work()
        return stream.end_capture()


def test_a_download_arrives_when_a_later_event_is_awaited():
    host, earlier, later = cupyx.empty_pinned(2), Event(), Event()
    stalls = simulation.stalls
    earlier.record()
    cupy.ones(2).get(out=host, blocking=False)
    later.record()
    earlier.synchronize()
    assert np.isnan(host).all()
    later.synchronize()
    assert (host.tolist(), simulation.stalls) == ([1, 1], stalls)


@pytest.mark.parametrize(("waits", "expected"), [(True, [2]), (False, [0])])
def test_a_stream_runs_only_when_something_waits_for_it(waits, expected):
    x, stream = cupy.zeros(1), Stream(non_blocking=True)
    Stream.null.synchronize()
    with stream:
        x += 2
    if waits:
        Stream.null.wait_event(stream.record())
    assert x.tolist() == expected


def test_a_pinned_buffer_must_outlast_its_upload():
    host, stream = cupyx.empty_pinned(2), Stream(non_blocking=True)
    cupy.empty(2).set(host, stream)
    host[:] = 1
    with pytest.raises(simulation.HazardError, match="overwritten"):
        stream.synchronize()


@pytest.mark.parametrize(
    "statement",
    [
        "x.get()",
        "x.get(blocking=False)",
        "float(x[0])",
        "x[0].item()",
        "bool(x[0])",
        "x[x > 0]",
        "x.device.synchronize()",
    ],
)
def test_waiting_is_counted(statement):
    stalls = simulation.stalls
    exec(statement, {"x": cupy.ones(2)})
    assert simulation.stalls == stalls + 1


def test_captured_work_happens_at_each_launch_and_reads_memory_then():
    total, index, table, pool = cupy.zeros(1), cupy.array([0]), cupy.array([1.0, 10.0]), MemoryPool()
    with using_allocator(pool.malloc):
        graph = captured(lambda: cupy.add(total, 2 * table[index], out=total))
    assert total.tolist() == [0]
    launches = simulation.graph_launches
    graph.launch()
    index.fill(1)
    graph.launch()
    assert (total.tolist(), simulation.graph_launches) == ([22], launches + 2)
    pool.free_all_blocks()
    with pytest.raises(simulation.HazardError, match="freed"):
        graph.launch()


def test_a_graph_does_not_keep_temporaries_of_the_default_pool():
    x = cupy.ones(2)
    graph = captured(lambda: cupy.copyto(x, x + 1))
    with pytest.raises(simulation.HazardError, match="freed"):
        graph.launch()


@pytest.mark.parametrize(
    "statement", ["x @ x", "x.get()", "cupy.array([1])", "x[[0]]", "x[x > 0]", "stream.synchronize()"]
)
def test_a_capture_refuses(statement):
    x = cupy.ones(2)
    with Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="captur"):
            exec(statement, {"x": x, "cupy": cupy, "stream": stream})
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
            stream.end_capture()
    assert not stream.is_capturing()


def test_the_default_stream_cannot_be_captured():
    with pytest.raises(RuntimeError, match="default stream"):
        cupy.cuda.get_current_stream().begin_capture()
