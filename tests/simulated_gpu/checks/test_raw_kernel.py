import cupy
import numpy as np
import pytest
from cupy.simulation import HazardError

SOURCE = """
constexpr int THREADS = 64;
struct alignas(16) Four { float lanes[4]; };
template <class T> __device__ __forceinline__ T block_sum(T value) {
    __shared__ T partial[THREADS];
    partial[threadIdx.x] = value;
    for (int half = THREADS / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    return partial[0];
}
extern "C" __global__ void __launch_bounds__(THREADS) row_sums(const float* __restrict__ rows, float* sums) {
    float sum = block_sum(rows[blockIdx.x * blockDim.x + threadIdx.x]);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
extern "C" __global__ void scale(float* __restrict__ values, int count, float factor) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] = fmaxf(values[index], 0.f) * factor;
}
extern "C" __global__ void narrow(const float* source, _Float16* target) { target[threadIdx.x] = source[threadIdx.x]; }
extern "C" __global__ void copy_four(const float* source, float* target) {
    *reinterpret_cast<Four*>(target) = *reinterpret_cast<const Four*>(source);
}
extern "C" __global__ void diverge() {
    if (threadIdx.x % 2) __syncthreads();
    else __syncthreads();
}
extern "C" __global__ void forget_barrier(float* seen) {
    __shared__ float first;
    if (threadIdx.x == 0) first = 1;
    seen[threadIdx.x] = first;
}
extern "C" __global__ void leave_early(float* seen) {
    __shared__ alignas(16) float slots[4];
    if (threadIdx.x >= 4) return;
    slots[threadIdx.x] = threadIdx.x;
    __syncthreads();
    seen[threadIdx.x] = slots[3 - threadIdx.x];
}
"""


def kernel(name):
    def launch_and_wait(*arguments):
        cupy.RawKernel(SOURCE, name)(*arguments)
        cupy.cuda.Device().synchronize()

    return launch_and_wait


def floats(count):
    return cupy.arange(count, dtype="float32")


def test_threads_share_memory_across_barriers():
    rows, sums = floats(3 * 64), cupy.empty(3, "float32")
    kernel("row_sums")((3,), (64,), (rows, sums))
    assert sums.tolist() == rows.get().reshape(3, 64).sum(1).tolist()


def test_scalars_and_halves_arrive():
    values, halves = floats(5), cupy.empty(5, "float16")
    kernel("scale")((2,), (4,), (values, np.int32(5), np.float32(0.5)))
    kernel("narrow")((1,), (5,), (values, halves))
    assert halves.tolist() == [0, 0.5, 1, 1.5, 2]


def test_a_barrier_does_not_wait_for_threads_that_have_returned():
    seen = floats(4)
    kernel("leave_early")((1,), (32,), (seen,))
    assert seen.tolist() == [3, 2, 1, 0]


def test_a_missing_barrier_reads_poison():
    seen = floats(4)
    kernel("forget_barrier")((1,), (4,), (seen,))
    assert np.isnan(seen.get()).any()


def test_divergent_barriers_are_reported_and_the_next_launch_works():
    with pytest.raises(HazardError, match="different barriers"):
        kernel("diverge")((1,), (4,), ())
    test_threads_share_memory_across_barriers()


@pytest.mark.parametrize("source, target", [(1, 0), (0, 1)])
def test_misaligned_vectors_are_refused(source, target):
    with pytest.raises(HazardError, match="misaligned"):
        kernel("copy_four")((1,), (1,), (floats(8)[source:], floats(8)[target:]))


def test_access_beyond_a_view_is_refused():
    with pytest.raises(HazardError, match=r"outside every array.*thread \(4, 0, 0\)"):
        kernel("scale")((1,), (8,), (floats(8)[:4], np.int32(5), np.float32(1)))


@pytest.mark.parametrize(
    "rest", [(np.int32(1),), (1, np.float32(1)), (np.int32(1), 1.0), (np.float32(1), np.int32(1)), (None, None)]
)
def test_arguments_must_match_the_parameters(rest):
    with pytest.raises(HazardError, match="parameter"):
        kernel("scale")((1,), (1,), (floats(1), *rest))


def test_a_host_array_is_refused():
    with pytest.raises(TypeError, match="not on the device"):
        kernel("forget_barrier")((1,), (1,), (np.zeros(4, "float32"),))


@pytest.mark.parametrize("grid, block", [((0,), (64,)), ((1, 65536), (64,)), ((1,), (65,)), ((1,), (8, 16))])
def test_launch_limits(grid, block):
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="INVALID_VALUE"):
        kernel("row_sums")(grid, block, (floats(64), floats(1)))


def test_sources_are_kept_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_SOURCES", str(tmp_path))
    source = 'extern "C" __global__ void idle() {}'
    cupy.RawKernel(source, "idle").compile()
    assert [path.read_text() for path in tmp_path.iterdir()] == [source]
