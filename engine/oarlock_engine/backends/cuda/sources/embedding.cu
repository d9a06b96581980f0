// Taking rows of a table, and adding gradients to those rows alone. Needs T and Index.

#define ROW_OF(token) clamped(whole(indices[token]), table_rows - 1)

KERNEL look_up(const Index* __restrict__ indices, const T* __restrict__ table, T* __restrict__ output, int tokens,
               int table_rows, int width) {
    FOR_EACH(at, (int64)tokens * width) {
        const int token = (int)at / width;
        output[at] = table[ROW_OF(token) * width + ((int)at - token * width)];
    }
}

// The sums are doubles, since a long run of atomic additions would drift in float. They have a row for each of the table's,
// or if there are `slots`, for each token: whichever of a row's tokens is written last there lends it its place.
KERNEL claim_slots(const Index* __restrict__ indices, int* __restrict__ slots, int tokens, int table_rows) {
    FOR_EACH(token, tokens) slots[ROW_OF(token)] = token;
}

// A thread has one column of RUN tokens. Padding and segment numbers repeat, and each repeat saves an atomic addition.
KERNEL scatter(const Index* __restrict__ indices, const int* __restrict__ slots, const T* __restrict__ grad,
               double* __restrict__ sums, int tokens, int table_rows, int width) {
    FOR_EACH(at, (int64)((tokens + RUN - 1) / RUN) * width) {
        const int first = (int)at / width * RUN, column = (int)at % width, stop = min(first + RUN, tokens);
        float sum = 0.f;
        for (int token = first; token < stop; ++token) {
            const int64 row = ROW_OF(token);
            sum += widen(grad[(int64)token * width + column]);
            if (token + 1 < stop && ROW_OF(token + 1) == row) continue;
            atomicAdd(sums + (slots ? slots[row] : row) * width + column, (double)sum), sum = 0.f;
        }
    }
}

KERNEL add_sums(const Index* __restrict__ indices, const int* __restrict__ slots, const double* __restrict__ sums,
                T* __restrict__ table, int tokens, int table_rows, int width) {
    FOR_EACH(at, (int64)(slots ? tokens : table_rows) * width) {
        const int place = (int)at / width;
        const int64 row = slots ? ROW_OF(place) : place;
        if (slots && slots[row] != place) continue;
        T& target = table[row * width + ((int)at - place * width)];
        narrow(target, (float)(widen(target) + sums[at]));
    }
}

// For each token, the next with the same row, or `tokens`; and whether it is the first with its row.
KERNEL link_repeats(const Index* __restrict__ indices, int* __restrict__ links, int tokens, int table_rows) {
    FOR_EACH(token, tokens) {
        const int64 row = ROW_OF(token);
        int next = token + 1, before = token - 1;
        while (next < tokens && ROW_OF(next) != row) ++next;
        while (before >= 0 && ROW_OF(before) != row) --before;
        links[2 * token] = next, links[2 * token + 1] = before < 0;
    }
}

// The same sums as `scatter`, in the tokens' order.
KERNEL scatter_in_order(const Index* __restrict__ indices, const int* __restrict__ links, const T* __restrict__ grad,
                        T* __restrict__ table, int tokens, int table_rows, int width) {
    FOR_EACH(at, (int64)tokens * width) {
        const int first = (int)at / width, column = (int)at % width;
        if (!links[2 * first + 1]) continue;
        T& target = table[ROW_OF(first) * width + column];
        double sum = widen(target);
        for (int token = first; token < tokens; token = links[2 * token]) sum += widen(grad[(int64)token * width + column]);
        narrow(target, (float)sum);
    }
}
