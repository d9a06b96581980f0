// One optimizer step for the weights in some sets of arrays: their values, their gradients, and each of their states.
// Each block takes a CHUNK of one weight. Rows from `row` to `end` of the table have a weight's first block, where it
// starts and stops, and its set; those of settings have its factor on the learning rate, and its weight decay.
// verdict is the loss scaler's: a factor on the gradients, which is 0 to skip the step, and the number of steps skipped.
// FORMULA is the traced rule, and PARAMETERS the arrays and then its scalars, and ARRAYS chooses those of `set`.

KERNEL update(const int64* __restrict__ table, const float* __restrict__ settings, const float* __restrict__ verdict,
              float rate, int row, int end, PARAMETERS) {
    const float unscale = verdict[0], skipped = verdict[1];
    if (unscale == 0) return;
    while (end - row > 1) {
        const int middle = (row + end) / 2;
        if (table[middle * 4] <= (int64)blockIdx.x) row = middle; else end = middle;
    }
    const int64* own = table + row * 4;
    const int set = own[3];
    float* const arrays[] = {ARRAYS};
    constexpr int COUNT = sizeof(arrays) / sizeof(float*);
    const float lr = rate * settings[row * 2], wd = settings[row * 2 + 1];
    const int64 start = own[1] + ((int64)blockIdx.x - own[0]) * CHUNK, stop = start + CHUNK < own[2] ? start + CHUNK : own[2];
    for (int64 at = start + threadIdx.x * LANES; at < stop; at += THREADS * LANES) {
        const bool is_whole = at + LANES <= stop;
        float values[COUNT][LANES];
#pragma unroll
        for (int array = 0; array < COUNT; ++array) {
            const float* memory = arrays[array] + at;
            if (is_whole) load(values[array], memory);
            else FOR_LANES(lane) values[array][lane] = at + lane < stop ? memory[lane] : 0.f;
        }
        FOR_LANES(lane) { FORMULA }
#pragma unroll
        for (int array = 0; array < COUNT; ++array) {
            if (array == 1) continue;
            float* memory = arrays[array] + at;
            if (is_whole) store(memory, values[array]);
            else FOR_LANES(lane) if (at + lane < stop) memory[lane] = values[array][lane];
        }
    }
}
