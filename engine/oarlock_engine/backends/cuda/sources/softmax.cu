// Softmax along the middle axis of (rows, classes, positions), and the gradients that go with it.
// Needs teams.cu, T, Label, LOGARITHM and TEAM: the number of neighbouring threads, a power of two, that share one softmax.
// Sum is the type in which a thread adds up its own classes.

struct Member {
    int64 softmax, first;
    int rank;
    bool is_idle;
    INLINE Member(int64 count, int classes, int positions) {
        softmax = ((int64)blockIdx.x * THREADS + threadIdx.x) / TEAM, rank = threadIdx.x % TEAM, is_idle = softmax >= count;
        first = softmax / positions * classes * positions + softmax % positions;
    }
};

// Idle threads skip this loop, but stay for the barriers.
#define FOR_OWN_CLASSES(number, at) \
    for (int64 number = me.rank, at = me.first + number * positions; number < classes && !me.is_idle; \
         number += TEAM, at += (int64)TEAM * positions)

KERNEL softmax(const T* __restrict__ data, T* __restrict__ output, int64 count, int classes, int positions, float factor) {
    const Member me(count, classes, positions);
    float highest = -INFINITE;
    Sum own = 0;
    FOR_OWN_CLASSES(number, at) highest = fmaxf(highest, widen(data[at]) * factor);
    highest = over_team<TEAM, true>(highest);
    FOR_OWN_CLASSES(number, at) own += expf(widen(data[at]) * factor - highest);
    const float total = over_team<TEAM, false>((float)own);
    FOR_OWN_CLASSES(number, at) {
        const float shifted = widen(data[at]) * factor - highest;
        narrow(output[at], LOGARITHM ? shifted - logf(total) : expf(shifted) / total);
    }
}

KERNEL softmax_gradient(const T* __restrict__ output, const T* __restrict__ grad, T* __restrict__ target, int64 count,
                        int classes, int positions, float factor) {
    const Member me(count, classes, positions);
    Sum own = 0;
    FOR_OWN_CLASSES(number, at) own += widen(grad[at]) * (LOGARITHM ? 1.f : widen(output[at]));
    const float total = over_team<TEAM, false>((float)own);
    FOR_OWN_CLASSES(number, at) {
        const float value = widen(output[at]), incoming = widen(grad[at]);
        narrow(target[at], factor * (LOGARITHM ? incoming - expf(value) * total : value * (incoming - total)));
    }
}

// For one block.
KERNEL count_valid(const Label* __restrict__ labels, float* __restrict__ valid, int64 count, int64 ignored) {
    int own = 0;
    FOR_EACH(index, count) own += whole(labels[index]) != ignored;
    const float total = over_team<THREADS, false>((float)own);
    if (threadIdx.x == 0) *valid = fmaxf(total, 1.f);
}

KERNEL loss_gradient(const T* __restrict__ output, const Label* __restrict__ labels, const float* __restrict__ valid,
                     T* __restrict__ target, int64 count, int classes, int positions, float scale, int divides_by_valid,
                     int64 ignored, int ignores, float own_target, float other_target) {
    const Member me(count, classes, positions);
    if (me.is_idle) return;
    const int64 label = whole(labels[me.softmax]);
    if (divides_by_valid) scale /= *valid;
    FOR_OWN_CLASSES(number, at) {
        const float gradient = (widen(output[at]) - (number == label ? own_target : other_target)) * scale;
        narrow(target[at], ignores && label == ignored ? 0.f : gradient);
    }
}
