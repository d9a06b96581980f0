// One step of a recurrent layer, between cuBLAS's products. Needs draws.cu and T.
// A thread has one unit of one sequence. Gates and cell states are float, and what cuBLAS reads is T.
// `lengths` is null if every sequence is whole. Past its length, a sequence gives zeros and keeps its states.

enum Mode { RELU, TANH, LSTM, GRU };

#define IS_LIVE(sequence) (!lengths || time < lengths[sequence])
#define FOR_UNITS(at, sequence, unit, size) \
    FOR_EACH(at, (int64)batch * (size)) \
        if (const int sequence = (int)at / (size), unit = (int)at % (size); true)

INLINE float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

// A layer's input, or its gradient: dropped out, and with zeros for padding, which may hold anything. The two may be one.
KERNEL screen(const T* source, T* target, const int64* __restrict__ lengths, const uint64* __restrict__ key, uint64 salt,
              float probability, int batch, int width, int64 count) {
    FOR_EACH(at, count) {
        const int row = (int)at / width, time = row / batch;
        const float factor = key ? dropout_factor(*key ^ salt, at, probability) : 1.f;
        narrow(target[at], IS_LIVE(row % batch) ? widen(source[at]) * factor : 0.f);
    }
}

// `gates` brings the input's products, and leaves with what backward needs. A GRU's has a fourth part for that, and its
// `cells` are its hidden states before rounding. With a projection, `before` and `output` are null.
KERNEL cell(float* __restrict__ gates, const float* __restrict__ recurrent, const T* __restrict__ input_bias,
            const T* __restrict__ hidden_bias, const float* __restrict__ cells_before, float* __restrict__ cells,
            const T* __restrict__ before, T* __restrict__ hidden, T* __restrict__ output, int output_step,
            const int64* __restrict__ lengths, int time, int mode, float low, float high, int clips_nan, int batch, int size) {
    const int kept = mode < LSTM ? 1 : 4, count = mode == GRU ? 3 : kept;
    FOR_UNITS(at, sequence, unit, size) {
        if (!IS_LIVE(sequence)) {
            if (cells) cells[at] = cells_before[at];
            narrow(hidden[at], before ? widen(before[at]) : 0.f);
            if (output) narrow(output[(int64)sequence * output_step + unit], 0.f);
            continue;
        }
        float* own = gates + (int64)sequence * kept * size + unit;
        const auto fed = [&](int gate) { return own[gate * size] + widen(input_bias[gate * size + unit]); };
        const auto fed_back = [&](int gate) {
            return recurrent[((int64)sequence * count + gate) * size + unit] + widen(hidden_bias[gate * size + unit]);
        };
        float value = fed(0) + fed_back(0);
        if (mode == LSTM) {
            const float admit = sigmoid(value), keep = sigmoid(fed(1) + fed_back(1));
            const float news = tanhf(fed(2) + fed_back(2)), emit = sigmoid(fed(3) + fed_back(3));
            float state = keep * cells_before[at] + admit * news;
            state = state < low || (clips_nan && state != state) ? low : state > high ? high : state;
            own[0] = admit, own[size] = keep, own[2 * size] = news, own[3 * size] = emit;
            cells[at] = state, value = emit * tanhf(state);
        } else if (mode == GRU) {
            const float reset = sigmoid(value), keep = sigmoid(fed(1) + fed_back(1)), recalled = fed_back(2);
            const float news = tanhf(fed(2) + reset * recalled);
            own[0] = reset, own[size] = keep, own[2 * size] = news, own[3 * size] = recalled;
            cells[at] = value = news + keep * (cells_before[at] - news);
        } else {
            own[0] = value = mode == TANH ? tanhf(value) : value < 0.f ? 0.f : value;
        }
        narrow(hidden[at], value);
        if (output) narrow(output[(int64)sequence * output_step + unit], value);
    }
}

// After the projection has been written to `hidden`.
KERNEL emit_projected(const T* __restrict__ before, T* __restrict__ hidden, T* __restrict__ output, int output_step,
                      const int64* __restrict__ lengths, int time, int batch, int size) {
    FOR_UNITS(at, sequence, unit, size) {
        narrow(output[(int64)sequence * output_step + unit], IS_LIVE(sequence) ? widen(hidden[at]) : 0.f);
        if (!IS_LIVE(sequence)) hidden[at] = before[at];
    }
}

// `carried` is the hidden state's gradient. A step leaves there what bypasses the weights, and cuBLAS adds the rest.
KERNEL projected_gradient(const T* __restrict__ grad, int grad_step, float* __restrict__ carried, T* __restrict__ target,
                          const int64* __restrict__ lengths, int time, int batch, int size) {
    FOR_UNITS(at, sequence, unit, size) {
        narrow(target[at], IS_LIVE(sequence) ? carried[at] + widen(grad[(int64)sequence * grad_step + unit]) : 0.f);
        if (IS_LIVE(sequence)) carried[at] = 0.f;
    }
}

// With a projection, `grad` is null and `carried` is the gradient before it. Only a GRU has `of_fed_back`.
KERNEL cell_gradient(const float* __restrict__ gates, const float* __restrict__ cells_before, const float* __restrict__ cells,
                     const T* __restrict__ grad, int grad_step, float* __restrict__ carried, float* __restrict__ of_cells,
                     T* __restrict__ of_fed, T* __restrict__ of_fed_back, const int64* __restrict__ lengths, int time,
                     int mode, float low, float high, int clips, int batch, int size) {
    const int kept = mode < LSTM ? 1 : 4, count = mode == GRU ? 3 : kept;
    FOR_UNITS(at, sequence, unit, size) {
        float slopes[4] = {}, reset = 0.f;
        if (IS_LIVE(sequence)) {
            const float* own = gates + (int64)sequence * kept * size + unit;
            const float incoming = carried[at] + (grad ? widen(grad[(int64)sequence * grad_step + unit]) : 0.f);
            carried[at] = 0.f;
            if (mode == LSTM) {
                const float admit = own[0], keep = own[size], news = own[2 * size], emit = own[3 * size];
                const float squashed = tanhf(cells[at]), unclipped = keep * cells_before[at] + admit * news;
                float of_cell = of_cells[at] + incoming * emit * (1.f - squashed * squashed);
                if (clips && !(unclipped >= low && unclipped <= high)) of_cell = 0.f;
                slopes[0] = of_cell * news * admit * (1.f - admit);
                slopes[1] = of_cell * cells_before[at] * keep * (1.f - keep);
                slopes[2] = of_cell * admit * (1.f - news * news);
                slopes[3] = incoming * squashed * emit * (1.f - emit);
                of_cells[at] = of_cell * keep;
            } else if (mode == GRU) {
                const float keep = own[size], news = own[2 * size];
                reset = own[0];
                slopes[2] = incoming * (1.f - keep) * (1.f - news * news);
                slopes[0] = slopes[2] * own[3 * size] * reset * (1.f - reset);
                slopes[1] = incoming * (cells_before[at] - news) * keep * (1.f - keep);
                carried[at] = incoming * keep;
            } else {
                slopes[0] = incoming * (mode == TANH ? 1.f - own[0] * own[0] : own[0] > 0.f);
            }
        }
#pragma unroll
        for (int gate = 0; gate < 4; ++gate) {
            const int64 place = ((int64)sequence * count + gate) * size + unit;
            if (gate < count) narrow(of_fed[place], slopes[gate]);
            if (gate < count && of_fed_back) narrow(of_fed_back[place], gate == 2 ? slopes[2] * reset : slopes[gate]);
        }
    }
}
