// What cuDNN's attention reads besides its operands, in the types that it needs. Needs Length. Either source may be null.

KERNEL prepare(const Length* __restrict__ lengths, int step, const int64* __restrict__ key, int* __restrict__ of_queries,
               int* __restrict__ of_keys, int64* __restrict__ seed, int64* __restrict__ offset, int batch, int queries, int keys) {
    FOR_EACH(example, batch) {
        of_queries[example] = queries, of_keys[example] = lengths ? clamped(whole(lengths[example * step]), keys) : keys;
        if (example == 0) *seed = key ? *key : 0, *offset = 0;
    }
}
