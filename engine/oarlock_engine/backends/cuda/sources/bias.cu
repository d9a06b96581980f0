// A layer's bias, and its gradient. Needs columns.cu, T and LANES.

KERNEL add_bias(T* output, const T* bias, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    if (channel >= channels) return;
    float addends[LANES], values[LANES];
    load_channels(addends, bias);
    FOR_OWN_ROWS(at) {
        load(values, output + at);
        FOR_LANES(lane) values[lane] += addends[lane];
        store(output + at, values);
    }
}

KERNEL sum_gradient(const T* __restrict__ grad, float* __restrict__ partials, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    float sums[LANES] = {}, unused[LANES] = {}, values[LANES];
    if (channel < channels) {
        FOR_OWN_ROWS(at) {
            load(values, grad + at);
            FOR_LANES(lane) sums[lane] += values[lane];
        }
    }
    leave_partial_sums(sums, unused, partials, channels);
}

template <class Bias> INLINE void finish(const float* partials, Bias* bias_grad, int parts, int channels, int adds) {
    double sum, unused;
    const int channel = add_partial_sums(partials, parts, channels, sum, unused);
    if (channel >= 0) narrow(bias_grad[channel], (float)sum + (adds ? widen(bias_grad[channel]) : 0.f));
}

KERNEL finish_gradient(const float* partials, T* bias_grad, int parts, int channels, int adds) {
    finish(partials, bias_grad, parts, channels, adds);
}

KERNEL finish_wide_gradient(const float* partials, float* bias_grad, int parts, int channels, int adds) {
    finish(partials, bias_grad, parts, channels, adds);
}
