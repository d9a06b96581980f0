// Copying many pieces in one launch, each a matrix whose rows may lie apart. Needs Unit, the type that is moved at a time,
// and PIECES, which applies a macro to each piece's number. A piece has the blocks with its number along y.

#define PARAMETERS(n) const Unit* source##n, Unit* target##n, int count##n, int width##n, int from##n, int to##n,
#define CHOOSE(n) \
    if (blockIdx.y == n) source = source##n, target = target##n, count = count##n, width = width##n, from = from##n, to = to##n;

KERNEL copy_pieces(PIECES(PARAMETERS) int pieces) {
    const Unit* source = nullptr;
    Unit* target = nullptr;
    int count = 0, width = 1, from = 0, to = 0;
    PIECES(CHOOSE)
    if (blockIdx.y >= pieces) return;
    FOR_EACH(at, count) {
        const int row = (int)at / width, column = (int)at - row * width;
        target[(int64)row * to + column] = source[(int64)row * from + column];
    }
}
