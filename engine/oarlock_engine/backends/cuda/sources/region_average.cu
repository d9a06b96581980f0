// The mean of bilinear samples in each bin of each roi. Needs regions.cu, and KIND, which is one of these three.
// MAP_ROWS x MAP_COLUMNS maps lie behind each channel of the output; with several, LANES must be 1.
// ALIGN needs SAMPLES (0 for about one a pixel) and IS_ALIGNED. DEFORMABLE needs SAMPLES and PARTS (0 for no shifts).
#define ALIGN 0
#define WHOLE_PIXELS 1
#define DEFORMABLE 2
#define MAPS (MAP_ROWS * MAP_COLUMNS)

// A bin's samples along one axis. Those from `lowest` to `highest` count, each by `share`.
struct Samples {
    float start, size, extent, lowest, highest, share;
    int count, length;

#if KIND == ALIGN
    float divisor, skipped;

    INLINE Samples(float low, float high, float scale, float, int bin, int bins, int length) : length(length) {
        const float shift = IS_ALIGNED ? 0.5f : 0.f, first = __fmul_rn(low, scale) - shift;
        extent = __fmul_rn(high, scale) - shift - first;
        size = (IS_ALIGNED ? extent : fmaxf(extent, 1.f)) / bins, start = first + __fmul_rn(bin, size);
        // However large a bin is, only so many of its samples meet the image.
        const float all = SAMPLES ? SAMPLES : ceilf(size), most = SAMPLES ? SAMPLES : 2 * length + 6;
        divisor = fmaxf(all, 1.f);
        skipped = all > most ? fmaxf(floorf((-1.f - start) * divisor / size) - 1.f, 0.f) : 0.f;
        count = (int)fmaxf(fminf(all - skipped, most), 0.f);
        lowest = -1.f, highest = length, share = 1.f / divisor;
    }
    INLINE float position(int sample) const { return start + (sample + skipped + 0.5f) * size / divisor; }
#else
    INLINE Samples(float low, float high, float scale, float shift, int bin, int bins, int length) : length(length) {
        const float half = KIND == DEFORMABLE ? 0.5f : 0.f, first = __fmul_rn(roundf(low), scale) - half;
        extent = fmaxf(__fmul_rn(roundf(high) + 1.f, scale) - half - first, 0.1f);
        size = extent / bins, start = __fmul_rn(bin, size) + first;
        lowest = -0.5f, highest = length - 0.5f;
        int counted = 0;
        if (KIND == DEFORMABLE) {
            start += __fmul_rn(shift, extent), size /= SAMPLES, count = SAMPLES;
            for (int sample = 0; sample < count; ++sample) counted += counts(position(sample));
        } else {
            const int stop = clipped(ceilf(__fmul_rn(bin + 1, size) + first), length);
            start = clipped(floorf(start), length), size = 1.f, counted = count = stop - (int)start;
        }
        share = 1.f / max(counted, 1);
    }
    INLINE float position(int sample) const { return start + __fmul_rn(sample, size); }
#endif

    INLINE bool counts(float position) const { return position >= lowest && position <= highest; }
};

// The two pixels around a position. `rest` is the second one's weight, and is zero on a pixel and beyond an edge.
struct Pair {
    int first;
    float rest;

    INLINE Pair(float position, int length) {
        position = fminf(fmaxf(position, 0.f), length - 1.f);
        first = (int)position, rest = position - first;
    }
    INLINE int taps() const { return rest > 0.f ? 2 : 1; }
    INLINE float weight(int tap) const { return tap ? rest : 1.f - rest; }
    INLINE float slope(int tap) const { return rest > 0.f ? (tap ? 1.f : -1.f) : 0.f; }
};

struct Geometry {
    const float *rois, *trans;
    float scale, trans_std;
    int images, height, width, rows, columns, channels, classes;

    // Where the bin's shift along x is in `trans`, which is not channels-last. That along y is a plane further on.
    INLINE int64 shift_of(const Bin& bin) const {
        const int y = (int)((float)bin.y / rows * PARTS), x = (int)((float)bin.x / columns * PARTS);
        return ((((int64)bin.roi * classes + bin.channel / (channels / classes)) * 2) * PARTS + y) * PARTS + x;
    }

    // Calls visit(offset in the data, weight, the weight's derivative by the shift along x, and along y) for each tap.
    template <class Visit> INLINE void each_tap(const Bin& bin, Visit visit) const {
        const Roi roi(rois + (int64)bin.roi * 5, images);
        if (!roi.is_real) return;
        const float shift_x = PARTS ? trans[shift_of(bin)] * trans_std : 0.f;
        const float shift_y = PARTS ? trans[shift_of(bin) + PARTS * PARTS] * trans_std : 0.f;
        const Samples down(roi.top, roi.bottom, scale, shift_y, bin.y, rows, height);
        const Samples across(roi.left, roi.right, scale, shift_x, bin.x, columns, width);
        const int channel = bin.channel * MAPS + bin.y * MAP_ROWS / rows * MAP_COLUMNS + bin.x * MAP_COLUMNS / columns;
        const float share = down.share * across.share;
        for (int row = 0; row < down.count; ++row) {
            if (!down.counts(down.position(row))) continue;
            const Pair y(down.position(row), height);
            for (int column = 0; column < across.count; ++column) {
                if (!across.counts(across.position(column))) continue;
                const Pair x(across.position(column), width);
                for (int i = 0; i < y.taps(); ++i) {
                    for (int j = 0; j < x.taps(); ++j) {
                        const int pixel = (roi.image * height + y.first + i) * width + x.first + j;
                        visit(pixel * channels * MAPS + channel, share * y.weight(i) * x.weight(j),
                              share * y.weight(i) * x.slope(j) * across.extent,
                              share * y.slope(i) * x.weight(j) * down.extent);
                    }
                }
            }
        }
    }
};

#define GEOMETRY_PARAMETERS                                                                                         \
    const float *rois, const float *trans, float scale, float trans_std, int images, int height, int width, int count, \
        int rows, int columns, int channels, int classes
#define GEOMETRY Geometry{rois, trans, scale, trans_std, images, height, width, rows, columns, channels, classes}
#define FOR_EACH_PACK(pack) FOR_EACH(pack, (int64)count * rows * columns * (channels / LANES))

KERNEL average_regions(const float* __restrict__ data, float* __restrict__ output, GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        float totals[LANES] = {}, values[LANES];
        GEOMETRY.each_tap(Bin(pack, rows, columns, channels), [&](int at, float weight, float, float) {
            load(values, data + at);
            FOR_LANES(lane) totals[lane] += weight * values[lane];
        });
        store(output + pack * LANES, totals);
    }
}

// This and the next add to their targets.
KERNEL spread_regions(float* __restrict__ target, const float* __restrict__ grad, GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        float grads[LANES];
        load(grads, grad + pack * LANES);
        GEOMETRY.each_tap(Bin(pack, rows, columns, channels), [&](int at, float weight, float, float) {
            FOR_LANES(lane) atomicAdd(target + at + lane, weight * grads[lane]);
        });
    }
}

KERNEL shift_gradient(float* __restrict__ target, const float* __restrict__ grad, const float* __restrict__ data,
                      GEOMETRY_PARAMETERS) {
    FOR_EACH_PACK(pack) {
        const Bin bin(pack, rows, columns, channels);
        float grads[LANES], values[LANES], by_x = 0.f, by_y = 0.f;
        load(grads, grad + pack * LANES);
        GEOMETRY.each_tap(bin, [&](int at, float, float slope_x, float slope_y) {
            load(values, data + at);
            FOR_LANES(lane) by_x += slope_x * grads[lane] * values[lane], by_y += slope_y * grads[lane] * values[lane];
        });
        atomicAdd(target + GEOMETRY.shift_of(bin), by_x * trans_std);
        atomicAdd(target + GEOMETRY.shift_of(bin) + PARTS * PARTS, by_y * trans_std);
    }
}
