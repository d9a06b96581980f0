// All that attention does between its two products, on scores of (batch, heads, queries, keys). Needs teams.cu, draws.cu,
// T, the types Bias, Mask, Length and Gate, and TEAM: how many neighbouring threads share a row.
// An operand that is not there is null. Each comes with its step along the four axes.

#define OPERAND(Type, name) const Type* __restrict__ name, int name##_b, int name##_h, int name##_q, int name##_k
#define OPERANDS OPERAND(Bias, bias), OPERAND(Mask, mask), OPERAND(Length, lengths), OPERAND(Gate, gate), \
    const uint64* __restrict__ key, float probability, float fill, int rows, int heads, int queries, int keys
#define AT(name, column) name[(int64)b * name##_b + (int64)h * name##_h + (int64)q * name##_q + (int64)(column) * name##_k]
#define FIND_ROW \
    const int64 row = ((int64)blockIdx.x * THREADS + threadIdx.x) / TEAM, first = row * keys; \
    const int q = row % queries, h = row / queries % heads, b = row / queries / heads, stop = row < rows ? keys : 0
// Idle threads skip this loop, but stay for the barriers.
#define FOR_OWN_KEYS(column, stop) for (int column = threadIdx.x % TEAM; column < (stop); column += TEAM)
#define IS_MASKED(column) (mask && widen(AT(mask, column)) == 0.f)
#define SCORE(column) (IS_MASKED(column) ? fill : widen(scores[first + column]) + (bias ? widen(AT(bias, column)) : 0.f))
#define GATE(column) (gate ? widen(AT(gate, column)) : 1.f)
#define DROPOUT(column) (key ? dropout_factor(*key, first + column, probability) : 1.f)

// The scores become probabilities. `weights` gets those times the gate and the dropout, if there is either.
KERNEL weigh(T* __restrict__ scores, T* __restrict__ weights, OPERANDS) {
    FIND_ROW;
    const int included = lengths && stop ? clamped(whole(AT(lengths, 0)), keys) : stop;
    float highest = -INFINITE, total = 0.f;
    FOR_OWN_KEYS(column, included) highest = fmaxf(highest, SCORE(column));
    highest = over_team<TEAM, true>(highest);
    FOR_OWN_KEYS(column, included) total += expf(SCORE(column) - highest);
    total = over_team<TEAM, false>(total);
    FOR_OWN_KEYS(column, stop) {
        const float value = column < included ? expf(SCORE(column) - highest) / total : 0.f;
        narrow(scores[first + column], value);
        if (weights) narrow(weights[first + column], value * GATE(column) * DROPOUT(column));
    }
}

// `grads` brings the weights' gradient, and leaves with the scores'. The weights are made again.
KERNEL weigh_gradient(const T* __restrict__ probabilities, T* __restrict__ grads, T* __restrict__ weights,
                      float* __restrict__ of_gate, OPERANDS) {
    FIND_ROW;
    float total = 0.f;
    FOR_OWN_KEYS(column, stop) {
        total += widen(grads[first + column]) * widen(probabilities[first + column]) * GATE(column) * DROPOUT(column);
    }
    total = over_team<TEAM, false>(total);
    FOR_OWN_KEYS(column, stop) {
        const float value = widen(probabilities[first + column]), kept = DROPOUT(column), gated = GATE(column);
        const float incoming = widen(grads[first + column]) * kept;
        narrow(grads[first + column], IS_MASKED(column) ? 0.f : value * (incoming * gated - total));
        if (weights) narrow(weights[first + column], value * gated * kept);
        if (of_gate) of_gate[first + column] = incoming * value;
    }
}
