// Needs T. One thread takes a pixel's few channels, so both of the target's layouts are written in order.

KERNEL normalize_bytes(const unsigned char* __restrict__ pixels, const float* __restrict__ settings, T* __restrict__ target,
                       int64 count, int area, int channels, int pixel_stride, int channel_stride) {
    FOR_EACH(index, count) {
        const int64 image = index / area;
        T* pixel = target + image * area * channels + (index - image * area) * pixel_stride;
        for (int channel = 0; channel < channels; ++channel) {
            float own[4];
            load(own, settings + (image * channels + channel) * 4);
            narrow(pixel[(int64)channel * channel_stride], ((pixels[index * channels + channel] - own[0]) * own[1] + own[2]) * own[3]);
        }
    }
}
