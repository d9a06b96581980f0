// CUDA's vocabulary for a host compiler. It includes no standard header, since NVRTC has none either.
#include "launcher.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() simulated::wait_at_barrier(__LINE__)
#define threadIdx (static_cast<const dim3&>(simulated::position.thread))
#define blockIdx (static_cast<const dim3&>(simulated::position.block))
#define blockDim (static_cast<const dim3&>(simulated::position.block_size))
#define gridDim (static_cast<const dim3&>(simulated::position.grid_size))

typedef decltype(sizeof 0) size_t;

#define UNARY(name)                                          \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); }    \
    inline double name(double x) { return __builtin_##name(x); }
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(tgamma) UNARY(lgamma)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint)
#undef UNARY

#define BINARY(name)                                                     \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
BINARY(fmax) BINARY(fmin) BINARY(pow) BINARY(fmod) BINARY(hypot) BINARY(copysign) BINARY(atan2)
#undef BINARY

#define EXTREMES(T)                            \
    inline T min(T x, T y) { return y < x ? y : x; } \
    inline T max(T x, T y) { return x < y ? y : x; }
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long) EXTREMES(unsigned long) EXTREMES(long long) EXTREMES(unsigned long long)
#undef EXTREMES

inline float min(float x, float y) { return fmin(x, y); }
inline float max(float x, float y) { return fmax(x, y); }
inline double min(double x, double y) { return fmin(x, y); }
inline double max(double x, double y) { return fmax(x, y); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __fmul_rn(float x, float y) { volatile float product = x * y; return product; }
// Threads take turns only at barriers, so a plain addition is atomic.
inline float atomicAdd(float* total, float term) { const float old = *total; *total = old + term; return old; }
inline double atomicAdd(double* total, double term) { const double old = *total; *total = old + term; return old; }

// Stricter than CUDA's: every thread of the block must take part, and not only those of the warp.
inline float __shfl_xor_sync(unsigned, float value, int mask) {
    // Two sets are used in turn, so one barrier is enough. A block's statics start with every bit set.
    static float offered[2][1024];
    static unsigned char turns[1024];
    const unsigned own = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, set = turns[own]++ % 2;
    offered[set][own] = value;
    __syncthreads();
    return offered[set][own ^ mask % 32];
}

// The linker defines these.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __bss_start[], _end[];

namespace simulated {

template <class T> constexpr char kind = __is_class(T) ? 's' : 'i';
template <class T> constexpr char kind<T*> = 'p';
template <> constexpr char kind<_Float16> = 'f';
template <> constexpr char kind<float> = 'f';
template <> constexpr char kind<double> = 'f';

// The launcher's own list of arguments is no device memory, so reading it is not checked.
template <class T> __attribute__((no_sanitize_address, noinline)) T argument(void** arguments, int index) {
    return *static_cast<T*>(arguments[index]);
}

template <auto function> struct Entry;
template <class... Parameters, void (*function)(Parameters...)> struct Entry<function> {
    static constexpr int count = sizeof...(Parameters);
    static constexpr Parameter parameters[] = {{kind<Parameters>, sizeof(Parameters)}..., {}};
    template <int... indices> struct Call {
        static void run(void** arguments) { function(argument<Parameters>(arguments, indices)...); }
    };
    static constexpr Kernel described(int max_threads) {
        return {parameters, max_threads, Call<__integer_pack(count)...>::run, {__ehdr_start, _end}, {__bss_start, _end}};
    }
};

}  // namespace simulated

#define DESCRIBE_KERNEL(name, max_threads)                                                   \
    extern "C" __attribute__((visibility("default"))) constexpr simulated::Kernel kernel_##name = \
        simulated::Entry<name>::described(max_threads);
