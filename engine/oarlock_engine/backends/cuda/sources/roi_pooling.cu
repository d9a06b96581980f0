// The maximum of each bin of each roi. Needs regions.cu.

struct Bounds {
    int start, stop;

    INLINE Bounds(float low, float high, float scale, int bin, int bins, int length) {
        const float first = roundf(low * scale), size = fmaxf(roundf(high * scale) - first + 1.f, 1.f) / bins;
        start = clipped(floorf(bin * size) + first, length), stop = clipped(ceilf((bin + 1) * size) + first, length);
    }
};

KERNEL pool_regions(const float* __restrict__ data, const float* __restrict__ rois, float* __restrict__ output,
                    int* __restrict__ winners, float scale, int images, int height, int width, int count, int rows,
                    int columns, int channels) {
    FOR_EACH(pack, (int64)count * rows * columns * (channels / LANES)) {
        const Bin bin(pack, rows, columns, channels);
        const Roi roi(rois + (int64)bin.roi * 5, images);
        const Bounds down(roi.top, roi.bottom, scale, bin.y, rows, height);
        const Bounds across(roi.left, roi.right, scale, bin.x, columns, width);
        const bool is_empty = !roi.is_real || down.start >= down.stop || across.start >= across.stop;
        const float* image = data + (int64)roi.image * height * width * channels + bin.channel;
        float maxima[LANES], values[LANES];
        Pack<int, LANES> pixels;
        FOR_LANES(lane) maxima[lane] = is_empty ? 0.f : LOWEST, pixels.at[lane] = -1;
        for (int y = down.start; y < down.stop && !is_empty; ++y) {
            for (int x = across.start; x < across.stop; ++x) {
                load(values, image + (y * width + x) * channels);
                FOR_LANES(lane) {
                    if (values[lane] > maxima[lane]) maxima[lane] = values[lane], pixels.at[lane] = y * width + x;
                }
            }
        }
        store(output + pack * LANES, maxima);
        reinterpret_cast<Pack<int, LANES>*>(winners)[pack] = pixels;
    }
}

// Adds to the target, with a thread for each element. Only a real roi has winners.
KERNEL unpool_regions(float* __restrict__ target, const float* __restrict__ rois, const float* __restrict__ grad,
                      const int* __restrict__ winners, int pixels, int count, int bins, int channels) {
    FOR_EACH(at, (int64)count * bins * channels) {
        if (winners[at] < 0) continue;
        const int image = (int)rois[(int64)((unsigned)at / (bins * channels)) * 5];
        atomicAdd(target + ((int64)image * pixels + winners[at]) * channels + (unsigned)at % channels, grad[at]);
    }
}
