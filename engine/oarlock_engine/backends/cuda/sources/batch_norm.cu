// Batch normalisation with its residual and ReLU. Needs columns.cu, T, LANES, ADDS and RECTIFIES;
// and SHORTCUT, for a residual that is normalised too. What is not wanted, or not there, is a null pointer.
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
KERNEL find_factors(const T* first_row, const float* partials, const float* gamma, const float* beta, float* moving_mean,
                    float* moving_variance, float* means, float* inverses, float* factors, int parts, int64 rows,
                    int channels, float epsilon, float momentum, int uses_gamma) {
    double sum, squares;
    const int channel = add_partial_sums(partials, parts, channels, sum, squares);
    if (channel < 0) return;
    float mean = moving_mean[channel], variance = moving_variance[channel];
    if (parts) {
        const double drift = sum / rows, spread = squares / rows - drift * drift;
        mean = (float)(widen(first_row[channel]) + drift), variance = spread < 0 ? 0.f : (float)spread;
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
    INLINE Factors(const float* own, int channels) { load(mean, own), load(scale, own + channels), load(shift, own + 2 * channels); }
    INLINE float applied(float value, int lane) const { return fmaf(value - mean[lane], scale[lane], shift[lane]); }

    // Without a residual, ReLU's mask follows from the data, which saves keeping it.
    INLINE void mask(float (&grads)[LANES], const float (&values)[LANES]) const {
        if (RECTIFIES && !ADDS) FOR_LANES(lane) if (applied(values[lane], lane) <= 0) grads[lane] = 0;
    }
};

struct Corrections : Factors {
    float slope[LANES], offset[LANES];
    INLINE Corrections(const float* own, int channels) : Factors(own, channels) {
        load(slope, own + 3 * channels), load(offset, own + 4 * channels);
    }

    INLINE void write_gradient(T* target, const T* data, const float (&given)[LANES], int accumulates) const {
        float values[LANES], grads[LANES], totals[LANES] = {};
        load(values, data);
        if (accumulates) load(totals, target);
        FOR_LANES(lane) grads[lane] = given[lane];
        mask(grads, values);
        FOR_LANES(lane) totals[lane] += (grads[lane] - offset[lane] - (values[lane] - mean[lane]) * slope[lane]) * scale[lane];
        store(target, totals);
    }
};

// With a residual, ReLU's mask is kept in passes: a bit for each element, and a byte for each LANES of them.
KERNEL normalize(const T* __restrict__ data, const T* __restrict__ residual, T* __restrict__ output,
                 unsigned char* __restrict__ passes, const float* __restrict__ factors,
                 const float* __restrict__ shortcut_factors, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    if (channel >= channels) return;
    const Factors own(factors + channel, channels), shortcut((SHORTCUT ? shortcut_factors : factors) + channel, channels);
    float values[LANES], addends[LANES] = {};
    FOR_OWN_ROWS(at) {
        load(values, data + at);
        if (ADDS) load(addends, residual + at);
        unsigned bits = 0;
        FOR_LANES(lane) {
            const float addend = SHORTCUT ? shortcut.applied(addends[lane], lane) : addends[lane];
            const float value = own.applied(values[lane], lane) + addend;
            values[lane] = RECTIFIES && value < 0 ? 0.f : value;
            bits |= (unsigned)(value > 0) << lane;
        }
        store(output + at, values);
        if (ADDS && RECTIFIES && passes) passes[at / LANES] = bits;
    }
}

// This also leaves the whole gradient behind ReLU in passed: it is the residual's, and the next kernel's input.
KERNEL sum_gradients(const T* __restrict__ data, const T* __restrict__ residual, const unsigned char* __restrict__ passes,
                     const T* __restrict__ grad, const T* __restrict__ second_grad, T* __restrict__ passed,
                     const float* __restrict__ factors, const float* __restrict__ shortcut_factors,
                     float* __restrict__ partials, float* __restrict__ shortcut_partials, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    float sums[LANES] = {}, weighted[LANES] = {}, shortcut_weighted[LANES] = {}, values[LANES], grads[LANES], more[LANES];
    if (channel < channels) {
        const Factors own(factors + channel, channels), shortcut((SHORTCUT ? shortcut_factors : factors) + channel, channels);
        FOR_OWN_ROWS(at) {
            load(values, data + at), load(grads, grad + at);
            if (second_grad) {
                load(more, second_grad + at);
                FOR_LANES(lane) grads[lane] += more[lane];
            }
            own.mask(grads, values);
            if (ADDS && RECTIFIES) {
                const unsigned bits = passes[at / LANES];
                FOR_LANES(lane) grads[lane] = bits >> lane & 1 ? grads[lane] : 0.f;
            }
            if (passed) store(passed + at, grads);
            FOR_LANES(lane) sums[lane] += grads[lane], weighted[lane] += grads[lane] * (values[lane] - own.mean[lane]);
            if (SHORTCUT) {
                load(values, residual + at);
                FOR_LANES(lane) shortcut_weighted[lane] += grads[lane] * (values[lane] - shortcut.mean[lane]);
            }
        }
    }
    if (SHORTCUT) {
        FOR_LANES(lane) more[lane] = sums[lane];
        leave_partial_sums(more, shortcut_weighted, shortcut_partials, channels);
        __syncthreads();
    }
    leave_partial_sums(sums, weighted, partials, channels);
}

KERNEL find_corrections(const float* partials, const float* inverses, float* gamma_grad, float* beta_grad, float* factors,
                        int parts, int64 rows, int channels, int uses_batch, int adds_to_gamma, int adds_to_beta) {
    double sum, weighted;
    const int channel = add_partial_sums(partials, parts, channels, sum, weighted);
    if (channel < 0) return;
    const double inverse = inverses[channel];
    if (gamma_grad) gamma_grad[channel] = (float)(weighted * inverse) + (adds_to_gamma ? gamma_grad[channel] : 0.f);
    if (beta_grad) beta_grad[channel] = (float)sum + (adds_to_beta ? beta_grad[channel] : 0.f);
    factors[3 * channels + channel] = uses_batch ? (float)(weighted * inverse * inverse / rows) : 0.f;
    factors[4 * channels + channel] = uses_batch ? (float)(sum / rows) : 0.f;
}

KERNEL data_gradient(const T* __restrict__ data, const T* __restrict__ residual, const T* __restrict__ grad,
                     T* __restrict__ target, T* __restrict__ residual_target, const float* __restrict__ factors,
                     const float* __restrict__ shortcut_factors, int accumulates, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    if (channel >= channels) return;
    const Corrections own(factors + channel, channels), shortcut((SHORTCUT ? shortcut_factors : factors) + channel, channels);
    float grads[LANES];
    FOR_OWN_ROWS(at) {
        load(grads, grad + at);
        if (!SHORTCUT || target) own.write_gradient(target + at, data + at, grads, accumulates);
        if (SHORTCUT && residual_target) shortcut.write_gradient(residual_target + at, residual + at, grads, 0);
    }
}
