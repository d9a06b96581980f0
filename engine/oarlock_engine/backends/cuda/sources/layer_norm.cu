// LayerNorm of rows, which may first be dropped out and added to a residual. Needs columns.cu, teams.cu and draws.cu.
// Data, Residual, Parameter and Result are the arrays' types. The TEAM threads along x share a row, and each keeps PACKS
// packs of LANES in its registers, so a row is read once. An array that is not there or not wanted is null.

#define FOR_OWN_PACKS(pack, column) \
    _Pragma("unroll") for (int pack = 0; pack < PACKS; ++pack) \
        if (const int column = (pack * TEAM + threadIdx.x) * LANES; column < width && row < rows)
// Every thread of a block makes the same number of turns, for the barriers.
#define FOR_TEAMS_ROWS(row) \
    for (int64 row = (int64)blockIdx.x * blockDim.y + threadIdx.y; row - threadIdx.y < rows; row += (int64)gridDim.x * blockDim.y)

INLINE void drop(float (&values)[LANES], const uint64* key, int64 at, float probability) {
    if (key) FOR_LANES(lane) values[lane] *= dropout_factor(*key, at + lane, probability);
}

INLINE void load_sum(float (&values)[LANES], const Data* data, const Residual* residual, const uint64* key, int64 at,
                     float probability) {
    load(values, data + at);
    drop(values, key, at, probability);
    if (!residual) return;
    float others[LANES];
    load(others, residual + at);
    FOR_LANES(lane) values[lane] += others[lane];
}

// statistics is (rows, 2): the mean, and one over the deviation.
KERNEL normalize(const Data* __restrict__ data, const Residual* __restrict__ residual, const Parameter* __restrict__ gamma,
                 const Parameter* __restrict__ beta, Result* __restrict__ output, float* __restrict__ statistics,
                 const uint64* __restrict__ key, float probability, float eps, int64 rows, int width) {
    FOR_TEAMS_ROWS(row) {
        float values[PACKS][LANES], sum = 0.f, squares = 0.f;
        FOR_OWN_PACKS(pack, column) {
            load_sum(values[pack], data, residual, key, row * width + column, probability);
            FOR_LANES(lane) sum += values[pack][lane];
        }
        const float mean = over_team<TEAM, false>(sum) / width;
        FOR_OWN_PACKS(pack, column) FOR_LANES(lane) {
            values[pack][lane] -= mean;
            squares += values[pack][lane] * values[pack][lane];
        }
        const float inverse = 1.f / sqrtf(over_team<TEAM, false>(squares) / width + eps);
        if (threadIdx.x == 0 && row < rows) statistics[2 * row] = mean, statistics[2 * row + 1] = inverse;
        FOR_OWN_PACKS(pack, column) {
            float scales[LANES], shifts[LANES];
            load(scales, gamma + column);
            load(shifts, beta + column);
            FOR_LANES(lane) values[pack][lane] = values[pack][lane] * inverse * scales[lane] + shifts[lane];
            store(output + row * width + column, values[pack]);
        }
    }
}

// partials is (gridDim.x, 2, width): each block's share of the gradients of gamma and beta.
KERNEL normalize_gradient(const Data* __restrict__ data, const Residual* __restrict__ residual,
                          const Parameter* __restrict__ gamma, const Result* __restrict__ grad,
                          const Result* __restrict__ second_grad, const float* __restrict__ statistics,
                          Data* __restrict__ data_grad, Residual* __restrict__ residual_grad, float* __restrict__ partials,
                          const uint64* __restrict__ key, float probability, int64 rows, int width) {
    float of_gamma[PACKS][LANES] = {}, of_beta[PACKS][LANES] = {};
    FOR_TEAMS_ROWS(row) {
        const float mean = row < rows ? statistics[2 * row] : 0.f, inverse = row < rows ? statistics[2 * row + 1] : 0.f;
        float standard[PACKS][LANES], grads[PACKS][LANES], sum = 0.f, weighted = 0.f;
        FOR_OWN_PACKS(pack, column) {
            const int64 at = row * width + column;
            float scales[LANES], seconds[LANES] = {};
            load_sum(standard[pack], data, residual, key, at, probability);
            load(grads[pack], grad + at);
            if (second_grad) load(seconds, second_grad + at);
            load(scales, gamma + column);
            FOR_LANES(lane) {
                const float x = (standard[pack][lane] - mean) * inverse, incoming = grads[pack][lane] + seconds[lane];
                of_gamma[pack][lane] += incoming * x, of_beta[pack][lane] += incoming;
                standard[pack][lane] = x, grads[pack][lane] = incoming * scales[lane];
                sum += grads[pack][lane], weighted += grads[pack][lane] * x;
            }
        }
        sum = over_team<TEAM, false>(sum) / width, weighted = over_team<TEAM, false>(weighted) / width;
        FOR_OWN_PACKS(pack, column) {
            const int64 at = row * width + column;
            FOR_LANES(lane) grads[pack][lane] = (grads[pack][lane] - sum - standard[pack][lane] * weighted) * inverse;
            if (residual_grad) store(residual_grad + at, grads[pack]);
            if (data_grad) drop(grads[pack], key, at, probability), store(data_grad + at, grads[pack]);
        }
    }
    if (!partials) return;
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack) {
        sum_over_y(of_gamma[pack], of_beta[pack]);
        __syncthreads();
        if (const int column = (pack * TEAM + threadIdx.x) * LANES; threadIdx.y == 0 && column < width) {
            float* own = partials + (int64)blockIdx.x * 2 * width + column;
            FOR_LANES(lane) own[lane] = of_gamma[pack][lane], own[width + lane] = of_beta[pack][lane];
        }
    }
}

KERNEL finish_parameters(const float* partials, Parameter* gamma_grad, Parameter* beta_grad, int parts, int width) {
    double of_gamma, of_beta;
    const int column = add_partial_sums(partials, parts, width, of_gamma, of_beta);
    if (column >= 0 && gamma_grad) narrow(gamma_grad[column], (float)of_gamma);
    if (column >= 0 && beta_grad) narrow(beta_grad[column], (float)of_beta);
}
