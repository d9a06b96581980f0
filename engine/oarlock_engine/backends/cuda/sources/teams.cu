// A sum or a maximum over SIZE neighbouring threads, a power of two. All threads of the block must take part.

template <int SIZE, bool MAXIMUM> INLINE float over_team(float value) {
    constexpr int WARP = 32, WITHIN = SIZE < WARP ? SIZE : WARP;
#pragma unroll
    for (int gap = WITHIN / 2; gap > 0; gap /= 2) {
        const float other = __shfl_xor_sync(0xffffffffu, value, gap);
        value = MAXIMUM ? fmaxf(value, other) : value + other;
    }
    if (SIZE == WITHIN) return value;
    __shared__ float shared[THREADS / WARP];
    const int own = threadIdx.y * blockDim.x + threadIdx.x, first = own / SIZE * SIZE / WARP;
    if (own % WARP == 0) shared[own / WARP] = value;
    __syncthreads();
    value = shared[first];
#pragma unroll
    for (int warp = 1; warp < SIZE / WARP; ++warp) value = MAXIMUM ? fmaxf(value, shared[first + warp]) : value + shared[first + warp];
    __syncthreads();
    return value;
}
