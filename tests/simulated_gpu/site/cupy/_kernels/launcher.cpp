// Runs a grid on the host, one thread at a time, and answers the compiler's checks of each memory access.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include "launcher.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

namespace simulated {

Position position;

namespace {

constexpr int MAX_THREADS = 1024;
// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t STACK_BYTES = 128 * 1024 + 320;

// A fiber runs threads one after another until one waits, so a kernel with no barrier needs only one.
struct Fiber {
    jmp_buf resume;
    bool is_started;
    dim3 thread;
    int barrier_line;  // Zero unless it is waiting.
};

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Fiber fibers[MAX_THREADS];
Fiber* running;
jmp_buf scheduler, abandon;
char failure[512];

const Kernel* kernel;
void** arguments;
const Range* arrays;
int array_count, thread_count, threads_started;
bool is_descending;

[[noreturn]] void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf(failure, sizeof failure, format, values);
    va_end(values);
    dim3 thread = position.thread, block = position.block;
    snprintf(failure + length, sizeof failure - length, ", in thread (%u, %u, %u) of block (%u, %u, %u)", thread.x,
             thread.y, thread.z, block.x, block.y, block.z);
    for (Fiber& fiber : fibers) fiber.is_started = false, fiber.barrier_line = 0;
    _longjmp(abandon, 1);
}

__attribute__((noinline)) void yield() {
    if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

void run_threads() {
    for (;; yield()) {
        while (threads_started < thread_count) {
            unsigned index = is_descending ? thread_count - ++threads_started : threads_started++;
            dim3 size = position.block_size;
            position.thread = {index % size.x, index / size.x % size.y, index / size.x / size.y};
            kernel->run_thread(arguments);
        }
    }
}

// A context starts a fiber, and jumps do the rest, since swapcontext makes a system call each time.
__attribute__((noinline)) void resume(int index) {
    running = &fibers[index];
    running->barrier_line = 0;
    position.thread = running->thread;
    if (_setjmp(scheduler)) return;
    if (running->is_started) _longjmp(running->resume, 1);
    running->is_started = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks[running - fibers];
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, run_threads, 0);
    setcontext(&start);
}

void run_block() {
    memset(const_cast<char*>(kernel->shared.start), 0xFF, kernel->shared.end - kernel->shared.start);
    int used = 0;
    for (threads_started = 0; threads_started < thread_count;) resume(used++);
    for (;;) {
        int line = 0;
        for (int index = 0; index < used; ++index) {
            int own = fibers[index].barrier_line;
            if (own && line && own != line) fail("threads wait at different barriers, on lines %d and %d", line, own);
            if (own) line = own;
        }
        if (!line) return;
        for (int index = 0; index < used; ++index)
            if (fibers[index].barrier_line) resume(index);
    }
}

void run_grid() {
    dim3 grid = position.grid_size;
    // The order of threads alternates, so that a missing barrier shows whichever way the data flows.
    is_descending = true;
    for (unsigned z = 0; z < grid.z; ++z)
        for (unsigned y = 0; y < grid.y; ++y)
            for (unsigned x = 0; x < grid.x; ++x, is_descending = !is_descending) {
                position.block = {x, y, z};
                run_block();
            }
}

inline bool holds(Range range, const char* address, size_t size) {
    return range.start <= address && address < range.end && size <= size_t(range.end - address);
}

inline void check_access(const char* address, size_t size, const char* verb) {
    const char* indices = reinterpret_cast<const char*>(&position);
    if (holds({indices, indices + sizeof position}, address, size)) return;
    if (holds({stacks[0], stacks[0] + sizeof stacks}, address, size) || holds(kernel->image, address, size)) return;
    for (int index = 0; index < array_count; ++index)
        if (holds(arrays[index], address, size)) return;
    fail("it %s %zu bytes outside every array that it was given", verb, size);
}

struct SourceLocation {
    const char* file;
    unsigned line, column;
};

}  // namespace

void wait_at_barrier(int line) {
    running->barrier_line = line;
    running->thread = position.thread;
    yield();
}

// What went wrong, or null.
extern "C" const char* launch(const Kernel* chosen, const dim3* grid, const dim3* block, void** values,
                              const Range* ranges, int range_count) {
    kernel = chosen, arguments = values, arrays = ranges, array_count = range_count;
    position.grid_size = *grid, position.block_size = *block;
    thread_count = block->x * block->y * block->z;
    if (_setjmp(abandon)) return failure;
    run_grid();
    return nullptr;
}

// The calls that -fsanitize inserts. Answering them here turns a crash into a Python exception.
extern "C" {
#define ACCESS_CHECKS(size)                                                                      \
    void __asan_load##size##_noabort(const char* address) { check_access(address, size, "reads"); } \
    void __asan_store##size##_noabort(const char* address) { check_access(address, size, "writes"); }
ACCESS_CHECKS(1) ACCESS_CHECKS(2) ACCESS_CHECKS(4) ACCESS_CHECKS(8) ACCESS_CHECKS(16)
void __asan_loadN_noabort(const char* address, size_t size) { check_access(address, size, "reads"); }
void __asan_storeN_noabort(const char* address, size_t size) { check_access(address, size, "writes"); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1(SourceLocation* at, void*) { fail("misaligned access on line %u", at->line); }
void __ubsan_handle_out_of_bounds(SourceLocation* at, void*) { fail("index out of bounds on line %u", at->line); }
void __ubsan_handle_divrem_overflow(SourceLocation* at, void*, void*) { fail("division by zero on line %u", at->line); }
}

}  // namespace simulated
