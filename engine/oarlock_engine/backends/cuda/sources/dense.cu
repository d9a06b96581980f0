// What goes with a FullyConnected's products: rounding its inputs, and its ReLU or GELU. Needs columns.cu, T and LANES.

#define ROOT_HALF 0.70710678118654752f
#define PEAK_DENSITY 0.39894228040143268f

INLINE void round_one(const float* __restrict__ source, T* __restrict__ target, int64 count) {
    float values[4];
    FOR_EACH(pack, count / 4) load(values, source + pack * 4), store(target + pack * 4, values);
    FOR_EACH(rest, count % 4) narrow(target[count - 1 - rest], source[count - 1 - rest]);
}

KERNEL round_inputs(const float* data, T* to_data, int64 of_data, const float* weight, T* to_weight, int64 of_weight,
                    const float* bias, T* to_bias, int64 of_bias) {
    round_one(data, to_data, of_data);
    round_one(weight, to_weight, of_weight);
    round_one(bias, to_bias, of_bias);
}

// The two arrays may be one.
KERNEL activate(const T* linear, T* output, int is_gelu, int64 packs) {
    float values[LANES];
    FOR_EACH(pack, packs) {
        load(values, linear + pack * LANES);
        FOR_LANES(lane) {
            const float x = values[lane];
            values[lane] = is_gelu ? 0.5f * x * erfcf(-ROOT_HALF * x) : x < 0.f ? 0.f : x;
        }
        store(output + pack * LANES, values);
    }
}

// The gradient before the activation, and its partial sums for the bias. For a ReLU, `linear` may be the output.
KERNEL through_activation(const T* __restrict__ grad, const T* __restrict__ linear, T* __restrict__ target,
                          float* __restrict__ partials, int is_gelu, int64 rows, int channels) {
    const int channel = OWN_CHANNEL;
    float sums[LANES] = {}, unused[LANES] = {}, values[LANES], inputs[LANES];
    if (channel < channels) {
        FOR_OWN_ROWS(at) {
            load(values, grad + at);
            load(inputs, linear + at);
            FOR_LANES(lane) {
                const float x = inputs[lane];
                values[lane] *= is_gelu ? 0.5f * erfcf(-ROOT_HALF * x) + x * PEAK_DENSITY * expf(-0.5f * x * x) : x > 0.f;
                sums[lane] += values[lane];
            }
            store(target + at, values);
        }
    }
    leave_partial_sums(sums, unused, partials, channels);
}
