// Greedy matching of a few seekers with many candidates, by one block for each image. Needs boxes.cu.

// An index below zero means that there is no offer.
struct Offer { T score; int64 place; int index; };

INLINE Offer better(const Offer& first, const Offer& second) {
    if (first.index < 0 || second.index < 0) return first.index < 0 ? second : first;
    return second.score > first.score || (second.score == first.score && second.place < first.place) ? second : first;
}

INLINE Offer best_in_block(Offer own) {
    __shared__ Offer offers[THREADS];
    offers[threadIdx.x] = own;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) offers[threadIdx.x] = own = better(own, offers[threadIdx.x + half]);
        __syncthreads();
    }
    own = offers[0];
    __syncthreads();
    return own;
}

template <class Scores> struct Matching {
    Scores score_of;
    int seekers, candidates, seeker_step, candidate_step;
    T threshold;
    T* best;
    int *wanted, *owners;

    INLINE void seek(int seeker) {
        Offer own = {threshold, 0, -1};
        for (int candidate = threadIdx.x; candidate < candidates; candidate += THREADS) {
            const T score = score_of(seeker, candidate);
            if (score > own.score && owners[candidate] < 0) own = {score, candidate, candidate};
        }
        own = best_in_block(own);
        if (threadIdx.x == 0) best[seeker] = own.score, wanted[seeker] = own.index;
        __syncthreads();
    }

    // The seeker with the best offer goes next. If its candidate has been taken since, it seeks again.
    INLINE void run(int limit, int* choices) {
        for (int seeker = 0; seeker < seekers; ++seeker) seek(seeker);
        for (int pairs = 0; pairs < limit;) {
            Offer own = {0, 0, -1};
            for (int seeker = threadIdx.x; seeker < seekers; seeker += THREADS) {
                const int64 place = (int64)seeker * seeker_step + (int64)wanted[seeker] * candidate_step;
                own = better(own, {best[seeker], place, wanted[seeker] < 0 ? -1 : seeker});
            }
            const int seeker = best_in_block(own).index;
            if (seeker < 0) return;
            const int candidate = wanted[seeker];
            const bool is_taken = owners[candidate] >= 0;
            __syncthreads();
            if (is_taken) {
                seek(seeker);
                continue;
            }
            if (threadIdx.x == 0) {
                owners[candidate] = seeker, wanted[seeker] = -1;
                if (choices) choices[seeker] = candidate;
            }
            ++pairs;
            __syncthreads();
        }
    }
};

struct Table {
    const T* scores;
    int64 seeker_step, candidate_step;
    INLINE T operator()(int seeker, int candidate) const { return scores[seeker * seeker_step + candidate * candidate_step]; }
};

struct Overlaps {
    const Box *truths, *anchors;
    INLINE T operator()(int truth, int anchor) const { return overlap_of(anchors[anchor], truths[truth], 0); }
};

KERNEL match(const T* scores, int* choices, int* owners, T* best, int* wanted, int seekers, int candidates, int seeker_step,
             int candidate_step, T threshold, int limit) {
    const int64 image = blockIdx.x, first = image * seekers;
    const Table table = {scores + first * candidates, seeker_step, candidate_step};
    Matching<Table> matching = {table,     seekers,      candidates,     seeker_step,                candidate_step,
                                threshold, best + first, wanted + first, owners + image * candidates};
    matching.run(limit, choices + first);
}

KERNEL claim_anchors(const Box* anchors, const Box* truths, const int* counts, int* owners, T* best, int* wanted,
                     int anchor_count, int slots, T least) {
    const int64 image = blockIdx.x, first = image * slots;
    Matching<Overlaps> matching = {{truths + first, anchors}, counts[image], anchor_count, 1, slots, least,
                                   best + first, wanted + first, owners + image * anchor_count};
    matching.run(slots, nullptr);
}

KERNEL nearest_truths(const Box* __restrict__ anchors, const Box* __restrict__ truths, const int* __restrict__ counts,
                      T* __restrict__ overlaps, int* __restrict__ nearest, int64 total, int anchor_count, int slots) {
    FOR_EACH(index, total) {
        const int64 image = index / anchor_count;
        const Box anchor = anchors[index % anchor_count];
        T best = -1;
        int found = -1;
        for (int truth = 0; truth < counts[image]; ++truth) {
            const T overlap = overlap_of(anchor, truths[image * slots + truth], 0);
            if (overlap > best) best = overlap, found = truth;
        }
        overlaps[index] = best, nearest[index] = found;
    }
}
