// Dropout with the mask of keys.uniform. Needs that module's three constants.

// What the element at a position is multiplied by.
INLINE float dropout_factor(uint64 key, int64 position, float probability) {
    uint64 bits = (uint64)(position + 1) * GOLDEN_GAMMA + key;
    bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER;
    bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER;
    return (float)(unsigned)(bits >> 40) * (1.f / 16777216.f) >= probability ? 1.f / (1.f - probability) : 0.f;
}
