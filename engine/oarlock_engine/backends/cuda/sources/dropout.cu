// The mask of randomness.uniform. Needs T, LANES, and that module's three constants.

KERNEL drop(const T* __restrict__ source, T* __restrict__ target, const uint64* __restrict__ key, int64 packs, float probability) {
    const float scale = 1.f / (1.f - probability);
    float values[LANES];
    FOR_EACH(pack, packs) {
        load(values, source + pack * LANES);
        FOR_LANES(lane) {
            uint64 bits = (uint64)(pack * LANES + lane + 1) * GOLDEN_GAMMA + *key;
            bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER;
            bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER;
            values[lane] *= (float)(unsigned)(bits >> 40) * (1.f / 16777216.f) >= probability ? scale : 0.f;
        }
        store(target + pack * LANES, values);
    }
}
