import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cudnn
import cupy
import numpy as np
import pytest
from cupy.cuda import nccl
from cupy.simulation import HazardError
from nvmath.bindings import cublas
from scipy.signal import correlate

RNG = np.random.default_rng(0)
SHAPES = {"image": (2, 4, 7, 6), "weight": (6, 2, 3, 2), "response": (2, 6, 4, 4)}
WINDOWS = {"pre_padding": [1, 0], "post_padding": [1, 0], "stride": [2, 1], "dilation": [1, 2]}
HOST = {role: RNG.normal(size=shape).astype("float32") for role, shape in SHAPES.items()}


def multiply(left, right, result, leading=3):
    """Row-major (2, 3) times (3, 4), as the column-major product of the transposes."""
    one, zero = np.ones(1, "float32"), np.zeros(1, "float32")
    factors = (right.data.ptr, 0, 4, left.data.ptr, 0, leading)
    target = (zero.ctypes.data, result.data.ptr, 0, 4, cublas.ComputeType.COMPUTE_32F, cublas.GemmAlgo.DEFAULT)
    cublas.gemm_ex(cublas.create(), 0, 0, 4, 2, 3, one.ctypes.data, *factors, *target)


@pytest.fixture
def matrices():
    return [
        cupy.arange(rows * columns, dtype="float32").reshape(rows, -1) for rows, columns in ((2, 3), (3, 4), (2, 4))
    ]


def test_gemm_is_column_major_and_ignores_the_old_result(matrices):
    left, right, result = matrices
    result.fill(np.nan)
    multiply(*matrices)
    assert result.tolist() == (left.get() @ right.get()).tolist()


def test_gemm_checks_leading_dimensions_and_the_stream(matrices):
    with pytest.raises(cublas.cuBLASError, match="INVALID_VALUE"):
        multiply(*matrices, leading=2)
    with pytest.raises(HazardError, match="allocation ends"):
        multiply(*matrices, leading=4)
    with cupy.cuda.Stream(), pytest.raises(HazardError, match="is set to stream"):
        multiply(*matrices)


def described(unknown):
    arrays = {
        role: cupy.array(host.transpose(0, 2, 3, 1), order="C").transpose(0, 3, 1, 2) for role, host in HOST.items()
    }
    strides = {role: [stride // 4 for stride in array.strides] for role, array in arrays.items()}
    single = cudnn.data_type.FLOAT
    graph = cudnn.pygraph(handle=cudnn.create_handle(), io_data_type=single, compute_data_type=single)
    tensors = {role: graph.tensor(dim=SHAPES[role], stride=strides[role]) for role in SHAPES if role != unknown}
    if unknown == "response":
        result = graph.conv_fprop(image=tensors["image"], weight=tensors["weight"], **WINDOWS)
    elif unknown == "image":
        result = graph.conv_dgrad(loss=tensors["response"], filter=tensors["weight"], **WINDOWS)
    else:
        result = graph.conv_wgrad(image=tensors["image"], loss=tensors["response"], **WINDOWS)
    tensors[unknown] = result.set_output(True).set_dim(SHAPES[unknown]).set_stride(strides[unknown])
    return graph, tensors, arrays


def convolved(unknown):
    graph, tensors, arrays = described(unknown)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.check_support()
    graph.build_plan_at_index(0)
    workspace = cupy.empty(graph.get_workspace_size_plan_at_index(0), "uint8")
    pointers = {tensors[role]: arrays[role].data.ptr for role in SHAPES}
    graph.execute_plan_at_index(pointers, workspace.data.ptr, 0, handle=cudnn.create_handle())
    return arrays[unknown].get()


def expected_response():
    padded = np.pad(HOST["image"], [(0, 0), (0, 0), (1, 1), (0, 0)])
    dilated = np.insert(HOST["weight"], 1, 0, axis=3)
    return np.array(
        [
            [correlate(image[number // 3 * 2 :][:2], taps, "valid")[0, ::2] for number, taps in enumerate(dilated)]
            for image in padded
        ]
    )


def test_a_grouped_convolution_matches_scipy():
    np.testing.assert_allclose(convolved("response"), expected_response(), atol=1e-5)


@pytest.mark.parametrize("role", ["image", "weight"])
def test_gradients_are_adjoints(role):
    expected = np.sum(expected_response() * HOST["response"])
    assert np.sum(convolved(role) * HOST[role]) == pytest.approx(expected, rel=1e-4)


def test_products_round_to_tf32_by_default(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    assert 1e-4 < np.abs(convolved("response") - expected_response()).max() < 1e-2


def joined(identity, rank, device):
    with cupy.cuda.Device(device):
        return nccl.NcclCommunicator(2, identity, rank)


def summed(communicator, rounds=3):
    with cupy.cuda.Device(communicator.rank_id()):
        x = cupy.full(2, communicator.rank_id() + 1.0)
        for _ in range(rounds):
            communicator.allReduce(x.data.ptr, x.data.ptr, 2, nccl.NCCL_FLOAT64, nccl.NCCL_SUM, 0)
        return x.tolist()


def test_processes_sum_together():
    identity = nccl.get_unique_id()
    script = f"import runpy; m = runpy.run_path({__file__!r}); m['summed'](m['joined']({identity!r}, 1, 1))"
    with subprocess.Popen([sys.executable, "-c", script]):
        assert summed(joined(identity, 0, 0)) == [12, 12]


def test_abort_wakes_a_sum_that_a_peer_never_joins():
    with ThreadPoolExecutor(2) as threads:
        first, _second = threads.map(joined, [nccl.get_unique_id()] * 2, (0, 1), (0, 1))
        waiting = threads.submit(summed, first, 1)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        first.abort()
        assert np.isnan(waiting.result(10)).all()
    with pytest.raises(nccl.NcclError):
        first.check_async_error()


def test_ranks_cannot_share_a_gpu():
    with ThreadPoolExecutor(2) as threads, pytest.raises(nccl.NcclError, match="share a GPU"):
        list(threads.map(joined, [nccl.get_unique_id()] * 2, (0, 1), (0, 0)))
