// The samples of a deformable convolution, as a matrix (windows, taps, channels), and their gradients. All arrays are
// channels-last. A thread works on LANES channels of one sample, which must lie in one deformable group.
// Needs LANES, GROUPS and IS_MODULATED; and for each of Y and X, KERNEL_, STRIDE_, DILATE_ and PAD_.
#define TAPS (KERNEL_Y * KERNEL_X)

// The two pixels around a position, along one axis. A tap that does not exist has neither weight nor slope.
struct Pair {
    int first;
    bool exists[2];
    float weight[2], slope[2];

    INLINE Pair(float position, int length) {
        const bool is_inside = (IS_MODULATED ? position > -1.f : position >= 0.f) && position < length;
        // The plain form keeps the last pixel's value beyond it. The modulated one fades to zero.
        const bool is_flat = !IS_MODULATED && position >= length - 1;
        position = is_inside ? (is_flat ? length - 1 : position) : 0.f;
        first = (int)floorf(position);
        exists[0] = is_inside && first >= 0, exists[1] = is_inside && first + 1 < length;
        weight[1] = position - first, weight[0] = 1.f - weight[1];
        slope[1] = is_flat ? 0.f : 1.f, slope[0] = -slope[1];
    }
};

struct Geometry {
    const float* offsets;
    int first_window, height, width, rows, columns, channels;

    // The place of a thread's sample in the mask. Its offsets are at twice that.
    INLINE int sample_of(unsigned pack) const {
        const unsigned packs = channels / LANES, row = pack / packs;
        return ((first_window + row / TAPS) * GROUPS + pack % packs / (packs / GROUPS)) * TAPS + row % TAPS;
    }

    // Calls visit(offset in the data, weight, the weight's derivative by y, and by x) for each pixel that it reads.
    template <class Visit> INLINE void each_tap(unsigned pack, Visit visit) const {
        const int sample = sample_of(pack), tap = sample % TAPS, window = sample / (TAPS * GROUPS);
        const int image = window / (rows * columns), channel = pack % (channels / LANES) * LANES;
        const Pair y(window / columns % rows * STRIDE_Y - PAD_Y + tap / KERNEL_X * DILATE_Y + offsets[2 * sample], height);
        const Pair x(window % columns * STRIDE_X - PAD_X + tap % KERNEL_X * DILATE_X + offsets[2 * sample + 1], width);
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const int i = corner / 2, j = corner % 2;
            if (!y.exists[i] || !x.exists[j]) continue;
            visit(((image * height + y.first + i) * width + x.first + j) * channels + channel, y.weight[i] * x.weight[j],
                  y.slope[i] * x.weight[j], y.weight[i] * x.slope[j]);
        }
    }
};

#define GEOMETRY_PARAMETERS                                                                                          \
    const float *offsets, const float *masks, int first_window, int windows, int height, int width, int rows, int columns, \
        int channels
#define GEOMETRY Geometry{offsets, first_window, height, width, rows, columns, channels}
#define FOR_EACH_PACK(pack) FOR_EACH(pack, (int64)windows * TAPS * (channels / LANES))
#define MASK(pack) (IS_MODULATED ? masks[GEOMETRY.sample_of(pack)] : 1.f)

KERNEL gather_patches(const float* __restrict__ data, float* __restrict__ patches, GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        float totals[LANES] = {}, values[LANES];
        GEOMETRY.each_tap(pack, [&](int at, float weight, float, float) {
            if (weight == 0.f) return;
            load(values, data + at);
            FOR_LANES(lane) totals[lane] += weight * values[lane];
        });
        const float mask = MASK(pack);
        FOR_LANES(lane) totals[lane] *= mask;
        store(patches + pack * LANES, totals);
    }
}

// This and the next add to their targets.
KERNEL spread_patches(float* __restrict__ target, const float* __restrict__ patches, GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        const float mask = MASK(pack);
        float grads[LANES];
        load(grads, patches + pack * LANES);
        GEOMETRY.each_tap(pack, [&](int at, float weight, float, float) {
            if (weight != 0.f) FOR_LANES(lane) atomicAdd(target + at + lane, mask * weight * grads[lane]);
        });
    }
}

KERNEL sample_gradients(float* offset_grad, float* mask_grad, const float* __restrict__ data,
                        const float* __restrict__ patches, GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        float grads[LANES], values[LANES], by_mask = 0.f, by_y = 0.f, by_x = 0.f;
        load(grads, patches + pack * LANES);
        GEOMETRY.each_tap(pack, [&](int at, float weight, float slope_y, float slope_x) {
            float product = 0.f;
            load(values, data + at);
            FOR_LANES(lane) product += grads[lane] * values[lane];
            by_mask += weight * product, by_y += slope_y * product, by_x += slope_x * product;
        });
        const int sample = GEOMETRY.sample_of(pack);
        if (offset_grad) {
            atomicAdd(offset_grad + 2 * sample, MASK(pack) * by_y);
            atomicAdd(offset_grad + 2 * sample + 1, MASK(pack) * by_x);
        }
        if (mask_grad) atomicAdd(mask_grad + sample, by_mask);
    }
}
