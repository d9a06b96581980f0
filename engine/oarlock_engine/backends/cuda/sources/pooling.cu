// Two-dimensional pooling over channels-last images, with a thread for LANES channels of one pixel.
// Needs T, LANES, Tap (an integer that can number a window's taps), IS_MAX, AVERAGES and COUNTS_PADDING; and for each of
// Y and X, KERNEL_, STRIDE_ and PAD_. A kernel length of 0 means the whole image.
// With NORMALIZES, it needs batch_norm.cu, and pools what that would make of the data. Then chosen gets each winner as it
// was before, from which the sums of BatchNorm's gradients follow without a pass over the large array.

struct Axis {
    int length, count, kernel, stride, pad;
    INLINE Axis(int length, int count, int kernel, int stride, int pad)
        : length(length), count(count), kernel(kernel ? kernel : length), stride(stride), pad(pad) {}

    INLINE int start(int window) const { return window * stride - pad; }
    INLINE int first_window(int pixel) const { return pixel + pad < kernel ? 0 : (pixel + pad - kernel) / stride + 1; }
    INLINE int last_window(int pixel) const { return min((pixel + pad) / stride, count - 1); }
    INLINE int divisor(int window) const {
        const int margin = COUNTS_PADDING ? pad : 0;
        return AVERAGES ? max(min(start(window) + kernel, length + margin) - max(start(window), -margin), 1) : 1;
    }
};

struct Place {
    int image, y, x, channel;
    INLINE Place(unsigned pack, unsigned height, unsigned width, unsigned channels) {
        const unsigned pixel = pack / (channels / LANES), row = pixel / width;
        channel = pack % (channels / LANES) * LANES, x = pixel % width, y = row % height, image = row / height;
    }
    INLINE int64 offset(int row, int column, int height, int width, int channels) const {
        return (((int64)image * height + row) * width + column) * channels + channel;
    }
};

KERNEL pool(const T* __restrict__ data, T* __restrict__ output, Tap* __restrict__ winners, T* __restrict__ chosen,
            const float* __restrict__ factors, int images, int height, int width, int rows, int columns, int channels) {
    const Axis down(height, rows, KERNEL_Y, STRIDE_Y, PAD_Y), across(width, columns, KERNEL_X, STRIDE_X, PAD_X);
    FOR_EACH(pack, (int64)images * rows * columns * (channels / LANES)) {
        const Place place(pack, rows, columns, channels);
        const int top = down.start(place.y), left = across.start(place.x);
        float results[LANES], taps[LANES], values[LANES], before[LANES] = {};
#if NORMALIZES
        const Factors own(factors + place.channel, channels);
#endif
        FOR_LANES(lane) results[lane] = IS_MAX ? LOWEST : 0.f, taps[lane] = max(-top, 0) * across.kernel + max(-left, 0);
        for (int y = max(top, 0); y < min(top + down.kernel, height); ++y) {
            float row_sums[LANES] = {};
            for (int x = max(left, 0); x < min(left + across.kernel, width); ++x) {
                load(values, data + place.offset(y, x, height, width, channels));
                FOR_LANES(lane) {
                    float value = values[lane];
#if NORMALIZES
                    value = own.applied(value, lane);
                    if (RECTIFIES && value < 0) value = 0;
#endif
                    if (!IS_MAX) {
                        row_sums[lane] += value;
                    } else if (value > results[lane] || value != value) {
                        results[lane] = value, before[lane] = values[lane], taps[lane] = (y - top) * across.kernel + x - left;
                    }
                }
            }
            if (!IS_MAX) FOR_LANES(lane) results[lane] += row_sums[lane];
        }
        FOR_LANES(lane) results[lane] /= down.divisor(place.y) * across.divisor(place.x);
        store(output + pack * LANES, results);
        if (IS_MAX && winners) store(winners + pack * LANES, taps);
        if (NORMALIZES && chosen) store(chosen + pack * LANES, before);
    }
}

// Each pixel gathers from the windows that hold it, so no two threads write to one place.
KERNEL unpool(T* __restrict__ target, const T* __restrict__ grad, const Tap* __restrict__ winners,
              const T* __restrict__ data, const float* __restrict__ factors, int images, int height, int width, int rows,
              int columns, int channels) {
    const Axis down(height, rows, KERNEL_Y, STRIDE_Y, PAD_Y), across(width, columns, KERNEL_X, STRIDE_X, PAD_X);
    FOR_EACH(pack, (int64)images * height * width * (channels / LANES)) {
        const Place place(pack, height, width, channels);
        float totals[LANES] = {}, grads[LANES], taps[LANES] = {};
        for (int row = down.first_window(place.y); row <= down.last_window(place.y); ++row) {
            for (int column = across.first_window(place.x); column <= across.last_window(place.x); ++column) {
                const int64 window = place.offset(row, column, rows, columns, channels);
                const float own_tap = (place.y - down.start(row)) * across.kernel + place.x - across.start(column);
                const float share = 1.f / (down.divisor(row) * across.divisor(column));
                load(grads, grad + window);
                if (IS_MAX) load(taps, winners + window);
                FOR_LANES(lane) if (!IS_MAX || taps[lane] == own_tap) totals[lane] += grads[lane] * share;
            }
        }
#if NORMALIZES
        Corrections(factors + place.channel, channels).write_gradient(target + pack * LANES, data + pack * LANES, totals, 0);
#else
        store(target + pack * LANES, totals);
#endif
    }
}
