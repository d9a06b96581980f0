// Work on a (rows, channels) matrix. A thread keeps to LANES channels, chosen along x, and walks the rows along y.
// Sums use no atomics, so they are the same on every run: each block leaves partial sums, which a second kernel adds.

#define OWN_CHANNEL ((int)(blockIdx.x * blockDim.x + threadIdx.x) * LANES)
#define FOR_OWN_ROWS(at) \
    _Pragma("unroll 2") for (int64 at = (int64)(blockIdx.y * blockDim.y + threadIdx.y) * channels + channel; \
                             at < rows * channels; at += (int64)gridDim.y * blockDim.y * channels)

// Adds two values over the y axis of the block, which is a power of two long. The threads at y = 0 get the sums.
template <class Sum, int N> INLINE void sum_over_y(Sum (&first)[N], Sum (&second)[N]) {
    __shared__ Sum shared[2][N][THREADS];
    const int own = threadIdx.y * blockDim.x + threadIdx.x;
    for (int half = blockDim.y / 2; half > 0; half /= 2) {
        if (threadIdx.y >= half && threadIdx.y < 2 * half) {
#pragma unroll
            for (int lane = 0; lane < N; ++lane) shared[0][lane][own] = first[lane], shared[1][lane][own] = second[lane];
        }
        __syncthreads();
        if (threadIdx.y < half) {
            const int other = own + half * blockDim.x;
#pragma unroll
            for (int lane = 0; lane < N; ++lane) first[lane] += shared[0][lane][other], second[lane] += shared[1][lane][other];
        }
    }
}

// partials is (gridDim.y, 2, channels).
INLINE void leave_partial_sums(float (&first)[LANES], float (&second)[LANES], float* partials, int channels) {
    sum_over_y(first, second);
    if (threadIdx.y == 0 && OWN_CHANNEL < channels) {
        float* own = partials + (int64)blockIdx.y * 2 * channels + OWN_CHANNEL;
        FOR_LANES(lane) own[lane] = first[lane], own[channels + lane] = second[lane];
    }
}

// In a kernel with one channel for each x. It gives that channel to the thread that holds its totals, and -1 to the rest.
INLINE int add_partial_sums(const float* partials, int parts, int channels, double& first, double& second) {
    const int channel = blockIdx.x * blockDim.x + threadIdx.x;
    double firsts[1] = {}, seconds[1] = {};
    for (int part = threadIdx.y; part < parts && channel < channels; part += blockDim.y) {
        firsts[0] += partials[(int64)part * 2 * channels + channel];
        seconds[0] += partials[((int64)part * 2 + 1) * channels + channel];
    }
    sum_over_y(firsts, seconds);
    first = firsts[0], second = seconds[0];
    return threadIdx.y == 0 && channel < channels ? channel : -1;
}

template <class Element> INLINE void load_channels(float (&values)[LANES], const Element* row) {
    FOR_LANES(lane) values[lane] = widen(row[OWN_CHANNEL + lane]);
}
