// One optimizer step for every weight in the flat buffer. Needs LANES, and GRANULE: every weight starts at a multiple of it.
// settings has each granule's factor on the learning rate, and its weight decay.
// verdict is the loss scaler's: a factor on the gradients, which is 0 to skip the step, and the number of steps skipped.

INLINE float clipped(float value, float bound) { return value > bound ? bound : value < -bound ? -bound : value; }

KERNEL momentum_step(float* __restrict__ weights, const float* __restrict__ grads, float* velocities,
                     const float* __restrict__ settings, const float* __restrict__ verdict, int64 packs, float rate,
                     float rescale, float clip, float momentum, int nesterov) {
    if (verdict[0] == 0) return;
    rescale *= verdict[0];
    float weight[LANES], grad[LANES], velocity[LANES] = {};
    FOR_EACH(pack, packs) {
        const int64 at = pack * LANES;
        const float own_rate = rate * settings[at / GRANULE * 2], decay = settings[at / GRANULE * 2 + 1];
        load(weight, weights + at), load(grad, grads + at);
        if (momentum != 0) load(velocity, velocities + at);
        FOR_LANES(lane) {
            const float step = -own_rate * (clipped(rescale * grad[lane], clip) + decay * weight[lane]);
            velocity[lane] = momentum != 0 ? momentum * velocity[lane] + step : step;
            weight[lane] += nesterov ? step + momentum * velocity[lane] : velocity[lane];
        }
        store(weights + at, weight);
        if (momentum != 0) store(velocities + at, velocity);
    }
}

// pull1 and pull2 are 1 - beta: a beta near 1 would lose its digits in a float.
KERNEL adaptive_step(float* __restrict__ weights, const float* __restrict__ grads, float* __restrict__ means,
                     float* __restrict__ squares, const float* __restrict__ settings, const float* __restrict__ verdict,
                     int64 packs, float rate, float rescale, float clip, float pull1, float pull2, float epsilon,
                     int64 count, int decoupled) {
    if (verdict[0] == 0) return;
    rescale *= verdict[0];
    const float taken = (float)(count - (int64)verdict[1]);
    const float correction = sqrtf(-expm1f(taken * log1pf(-pull2))) / -expm1f(taken * log1pf(-pull1));
    float weight[LANES], grad[LANES], mean[LANES], square[LANES];
    FOR_EACH(pack, packs) {
        const int64 at = pack * LANES;
        const float own_rate = rate * settings[at / GRANULE * 2], decay = settings[at / GRANULE * 2 + 1];
        load(weight, weights + at), load(grad, grads + at), load(mean, means + at), load(square, squares + at);
        FOR_LANES(lane) {
            const float value = clipped(rescale * grad[lane] + (decoupled ? 0.f : decay * weight[lane]), clip);
            mean[lane] += pull1 * (value - mean[lane]);
            square[lane] += pull2 * (value * value - square[lane]);
            if (decoupled) weight[lane] *= 1.f - own_rate * decay;
            weight[lane] -= own_rate * correction * mean[lane] / (sqrtf(square[lane]) + epsilon);
        }
        store(weights + at, weight), store(means + at, mean), store(squares + at, square);
    }
}
