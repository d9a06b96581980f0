// Batch normalisation with its residual and ReLU. Needs columns.cu, T, LANES, ADDS and RECTIFIES.
// factors is (5, channels): the mean, scale and shift, and then the slope and offset of the gradient's correction.

// Squares are taken about the first row: about zero, a large mean would drown the variance.
KERNEL sum_moments(const T* __restrict__ data, float* __restrict__ partials, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    float sums[LANES] = {}, squares[LANES] = {}, centre[LANES], values[LANES];
    if (channel < channels) {
        load_channels(centre, data);
        FOR_OWN_ROWS(at) {
            load(values, data + at);
            FOR_LANES(lane) {
                const float centred = values[lane] - centre[lane];
                sums[lane] += centred, squares[lane] += centred * centred;
            }
        }
    }
    leave_partial_sums(sums, squares, partials, channels);
}

// With no parts, the moving statistics are used as they are.
KERNEL find_factors(const T* data, const float* partials, const float* gamma, const float* beta, float* moving_mean,
                    float* moving_variance, float* means, float* inverses, float* factors, int parts, int64 rows,
                    int channels, float epsilon, float momentum, int uses_gamma) {
    double sum, squares;
    const int channel = add_partial_sums(partials, parts, channels, sum, squares);
    if (channel < 0) return;
    float mean = moving_mean[channel], variance = moving_variance[channel];
    if (parts) {
        const double drift = sum / rows, spread = squares / rows - drift * drift;
        mean = (float)(widen(data[channel]) + drift), variance = spread < 0 ? 0.f : (float)spread;
        moving_mean[channel] = moving_mean[channel] * momentum + mean * (1 - momentum);
        moving_variance[channel] = moving_variance[channel] * momentum + variance * (1 - momentum);
    }
    const float inverse = 1.f / sqrtf(variance + epsilon);
    means[channel] = factors[channel] = mean;
    inverses[channel] = inverse;
    factors[channels + channel] = uses_gamma ? inverse * gamma[channel] : inverse;
    factors[2 * channels + channel] = beta[channel];
}

struct Factors {
    float mean[LANES], scale[LANES], shift[LANES];
    INLINE Factors(const float* factors, int channels) {
        load_channels(mean, factors), load_channels(scale, factors + channels), load_channels(shift, factors + 2 * channels);
    }
};

KERNEL normalize(const T* __restrict__ data, const T* __restrict__ residual, T* __restrict__ output,
                 const float* __restrict__ factors, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    if (channel >= channels) return;
    const Factors own(factors, channels);
    float values[LANES], addends[LANES] = {};
    FOR_OWN_ROWS(at) {
        load(values, data + at);
        if (ADDS) load(addends, residual + at);
        FOR_LANES(lane) {
            const float value = fmaf(values[lane] - own.mean[lane], own.scale[lane], own.shift[lane]) + addends[lane];
            values[lane] = RECTIFIES && value < 0 ? 0.f : value;
        }
        store(output + at, values);
    }
}

// Without a residual, ReLU's mask follows from the data, which saves reading the output.
INLINE void mask_by_data(float (&grads)[LANES], const float (&centred)[LANES], const Factors& own) {
    if (RECTIFIES && !ADDS) FOR_LANES(lane) if (fmaf(centred[lane], own.scale[lane], own.shift[lane]) <= 0) grads[lane] = 0;
}

// With a residual, this also leaves the gradient behind ReLU in passed: it is the residual's, and data_gradient's input.
KERNEL sum_gradients(const T* __restrict__ data, const T* __restrict__ output, const T* __restrict__ grad,
                     T* __restrict__ passed, const float* __restrict__ factors, float* __restrict__ partials, int64 rows,
                     int channels) {
    const int channel = OWN_CHANNEL;
    float sums[LANES] = {}, weighted[LANES] = {}, centred[LANES], grads[LANES], results[LANES];
    if (channel < channels) {
        const Factors own(factors, channels);
        FOR_OWN_ROWS(at) {
            load(centred, data + at), load(grads, grad + at);
            FOR_LANES(lane) centred[lane] -= own.mean[lane];
            mask_by_data(grads, centred, own);
            if (ADDS && RECTIFIES) {
                load(results, output + at);
                FOR_LANES(lane) grads[lane] = results[lane] > 0 ? grads[lane] : 0.f;
            }
            if (ADDS) store(passed + at, grads);
            FOR_LANES(lane) sums[lane] += grads[lane], weighted[lane] += grads[lane] * centred[lane];
        }
    }
    leave_partial_sums(sums, weighted, partials, channels);
}

KERNEL find_corrections(const float* partials, const float* inverses, float* gamma_grad, float* beta_grad, float* factors,
                        int parts, int64 rows, int channels, int uses_batch) {
    double sum, weighted;
    const int channel = add_partial_sums(partials, parts, channels, sum, weighted);
    if (channel < 0) return;
    const double inverse = inverses[channel];
    gamma_grad[channel] = (float)(weighted * inverse);
    beta_grad[channel] = (float)sum;
    factors[3 * channels + channel] = uses_batch ? (float)(weighted * inverse * inverse / rows) : 0.f;
    factors[4 * channels + channel] = uses_batch ? (float)(sum / rows) : 0.f;
}

KERNEL data_gradient(const T* __restrict__ data, const T* __restrict__ grad, T* __restrict__ target,
                     const float* __restrict__ factors, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    if (channel >= channels) return;
    const Factors own(factors, channels);
    float slope[LANES], offset[LANES], centred[LANES], grads[LANES];
    load_channels(slope, factors + 3 * channels), load_channels(offset, factors + 4 * channels);
    FOR_OWN_ROWS(at) {
        load(centred, data + at), load(grads, grad + at);
        FOR_LANES(lane) centred[lane] -= own.mean[lane];
        mask_by_data(grads, centred, own);
        FOR_LANES(lane) grads[lane] = (grads[lane] - offset[lane] - centred[lane] * slope[lane]) * own.scale[lane];
        store(target + at, grads);
    }
}
