// What the kernels over regions of interest share. Images and outputs are channels-last. Needs LANES.
// Products that decide a bin's edge use __fmul_rn, which is never fused with an addition: a last bit can move a pixel.

#define FARTHEST 1073741824.f

// A row (image, x1, y1, x2, y2). One that is not real is padding, and gives zeros.
struct Roi {
    bool is_real;
    int image;
    float left, top, right, bottom;

    INLINE Roi(const float* row, int images) {
        is_real = row[0] > -1.f && row[0] < images;
        for (int at = 1; at < 5; ++at) is_real = is_real && fabsf(row[at]) < INFINITE;
        image = is_real ? (int)row[0] : 0;
        left = held(row[1]), top = held(row[2]), right = held(row[3]), bottom = held(row[4]);
    }
    INLINE float held(float corner) const { return is_real ? fminf(fmaxf(corner, -FARTHEST), FARTHEST) : 0.f; }
};

// The LANES channels of one bin that a thread works on.
struct Bin {
    int roi, y, x, channel;

    INLINE Bin(unsigned pack, unsigned rows, unsigned columns, unsigned channels) {
        const unsigned bin = pack / (channels / LANES), row = bin / columns;
        channel = pack % (channels / LANES) * LANES, x = bin % columns, y = row % rows, roi = row / rows;
    }
};

INLINE int clipped(float place, int length) { return (int)fminf(fmaxf(place, 0.f), (float)length); }
