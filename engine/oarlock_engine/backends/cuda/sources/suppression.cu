// Non-maximum suppression of sorted boxes, a tile of THREADS at a time, with no memory beyond the flags. Needs boxes.cu.

#define WORDS (THREADS / 64)

// Launched for each tile in turn, with a block for it and for each later tile of each image. All meet the survivors of
// the tile before, which the last launch settled. Then `tile` itself is settled. A block writes only its own flags.
KERNEL suppress(const Box* __restrict__ boxes, const int* __restrict__ classes, const int* __restrict__ counts, bool* kept,
                int length, int tile, int tiles_left, T threshold, T margin) {
    __shared__ Box rivals[THREADS];
    __shared__ int rival_classes[THREADS];
    __shared__ bool standing[THREADS];
    __shared__ uint64 beaten[THREADS][WORDS];
    const int image = blockIdx.x / tiles_left, own_tile = tile + blockIdx.x % tiles_left, me = threadIdx.x;
    const int count = counts[image], own = own_tile * THREADS + me;
    if (own_tile * THREADS >= count) return;
    const int64 first = (int64)image * length, at = first + min(own, count - 1);
    const Box box = boxes[at];
    const int own_class = classes[at];
    bool stands = own < count && kept[at];

    if (tile > 0) {
        const int64 earlier = first + (tile - 1) * THREADS + me;
        rivals[me] = boxes[earlier], rival_classes[me] = classes[earlier], standing[me] = kept[earlier];
        __syncthreads();
        for (int rival = 0; rival < THREADS && stands; ++rival)
            if (standing[rival] && rival_classes[rival] == own_class)
                stands = !(overlap_of(box, rivals[rival], margin) > threshold);
        __syncthreads();
    }

    if (own_tile == tile) {
        rivals[me] = box, rival_classes[me] = own_class, standing[me] = stands;
        __syncthreads();
        for (int word = 0; word < WORDS; ++word) {
            uint64 bits = 0;
            for (int rival = max(word * 64, me + 1); rival < word * 64 + 64 && stands; ++rival)
                if (standing[rival] && rival_classes[rival] == own_class && overlap_of(rivals[rival], box, margin) > threshold)
                    bits |= 1ull << rival % 64;
            beaten[me][word] = bits;
        }
        __syncthreads();
        // Every thread walks the boxes before its own, which takes no longer than one thread walking them for all.
        uint64 lost[WORDS] = {};
#pragma unroll
        for (int word = 0; word < WORDS; ++word) {
            for (int rival = word * 64; rival < min(word * 64 + 64, me); ++rival) {
                if (lost[word] >> rival % 64 & 1) continue;
#pragma unroll
                for (int later = word; later < WORDS; ++later) lost[later] |= beaten[rival][later];
            }
            if (word == me / 64 && lost[word] >> me % 64 & 1) stands = false;
        }
    }
    if (own < count) kept[at] = stands;
}
