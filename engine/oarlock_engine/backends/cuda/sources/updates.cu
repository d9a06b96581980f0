// One optimizer step for many weights. Each block takes a CHUNK of one weight's elements.
// A row of the table has a weight's first block, its size, and the addresses of its ARRAYS: itself, its gradient, its states.
// settings has every weight's factor on the learning rate, and then every weight's decay.
// verdict is the loss scaler's: a factor on the gradients, which is 0 to skip the step, and the number of steps skipped.
// FORMULA is the traced rule, and SCALARS its parameters.

KERNEL update(const int64* __restrict__ table, const float* __restrict__ settings, const float* __restrict__ verdict,
              int rows, float rate, SCALARS) {
    const float unscale = verdict[0], skipped = verdict[1];
    if (unscale == 0) return;
    int row = 0;
    for (int end = rows; end - row > 1;) {
        const int middle = (row + end) / 2;
        if (table[middle * (ARRAYS + 2)] <= (int64)blockIdx.x) row = middle; else end = middle;
    }
    const int64* own = table + row * (ARRAYS + 2);
    const float lr = rate * settings[row], wd = settings[rows + row];
    const int64 start = ((int64)blockIdx.x - own[0]) * CHUNK, stop = start + CHUNK < own[1] ? start + CHUNK : own[1];
    for (int64 at = start + threadIdx.x * LANES; at < stop; at += THREADS * LANES) {
        const bool is_whole = at + LANES <= stop;
        float values[ARRAYS][LANES];
#pragma unroll
        for (int array = 0; array < ARRAYS; ++array) {
            const float* memory = (const float*)own[2 + array] + at;
            if (is_whole) load(values[array], memory);
            else FOR_LANES(lane) values[array][lane] = at + lane < stop ? memory[lane] : 0.f;
        }
        FOR_LANES(lane) { FORMULA }
#pragma unroll
        for (int array = 0; array < ARRAYS; ++array) {
            if (array == 1) continue;
            float* memory = (float*)own[2 + array] + at;
            if (is_whole) store(memory, values[array]);
            else FOR_LANES(lane) if (at + lane < stop) memory[lane] = values[array][lane];
        }
    }
}
