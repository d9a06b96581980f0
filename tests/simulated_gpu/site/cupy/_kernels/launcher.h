// What compiled kernels and the launcher share.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

namespace simulated {

struct Position {
    dim3 thread, block, block_size, grid_size;
};

struct Range {
    const char *start, *end;
};

struct Parameter {
    char kind;  // Pointer, integer, float or struct, by its initial. Zero ends a list.
    unsigned size;
};

struct Kernel {
    const Parameter* parameters;
    int max_threads;
    void (*run_thread)(void** arguments);
    Range image;   // The kernel's library, with its constants.
    Range shared;  // The library's uninitialized statics, which are its __shared__ arrays.
};

extern Position position __attribute__((visibility("default")));
void wait_at_barrier(int line) __attribute__((visibility("default")));

}  // namespace simulated
