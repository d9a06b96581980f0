// Needs draws.cu, T and LANES.

KERNEL drop(const T* __restrict__ source, T* __restrict__ target, const uint64* __restrict__ key, int64 packs, float probability) {
    float values[LANES];
    FOR_EACH(pack, packs) {
        load(values, source + pack * LANES);
        FOR_LANES(lane) values[lane] *= dropout_factor(*key, pack * LANES + lane, probability);
        store(target + pack * LANES, values);
    }
}
