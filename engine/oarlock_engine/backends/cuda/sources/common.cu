// Goes before every source. It includes no header, so that NVRTC needs no toolkit and a host compiler can run it too.
// Arithmetic is always in float; an array's own type only matters when it is loaded or stored.

typedef long long int64;
typedef unsigned long long uint64;

struct bfloat16 { unsigned short bits; };
struct float16 { unsigned short bits; };

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define THREADS 256
#define INFINITE __uint_as_float(0x7f800000u)
#define LOWEST (-3.4028234663852886e38f)

// Each index below count is given to one thread, whatever the size of the grid.
#define FOR_EACH(index, count) \
    for (int64 index = (int64)blockIdx.x * THREADS + threadIdx.x; index < (count); index += (int64)gridDim.x * THREADS)
#define FOR_LANES(lane) _Pragma("unroll") for (int lane = 0; lane < LANES; ++lane)

template <class From> INLINE float widen(From value) { return (float)value; }
INLINE float widen(bfloat16 value) { return __uint_as_float((unsigned)value.bits << 16); }

template <class To> INLINE void narrow(To& target, float value) { target = (To)value; }
INLINE void narrow(bfloat16& target, float value) {
    const unsigned bits = __float_as_uint(value);
    target.bits = value != value ? 0x7fc0 : (unsigned short)((bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

#ifdef __CUDACC_RTC__
INLINE float widen(float16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}
INLINE void narrow(float16& target, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target.bits) : "f"(value)); }
#else
INLINE float widen(float16 value) { return (float)__builtin_bit_cast(_Float16, value.bits); }
INLINE void narrow(float16& target, float value) { target.bits = __builtin_bit_cast(unsigned short, (_Float16)value); }
#endif

// A label, an index or a length, in any dtype.
template <class Number> INLINE int64 whole(Number value) { return (int64)value; }
INLINE int64 whole(float16 value) { return (int64)widen(value); }
INLINE int64 whole(bfloat16 value) { return (int64)widen(value); }
INLINE int64 clamped(int64 value, int64 highest) { return value < 0 ? 0 : value > highest ? highest : value; }

// N neighbouring elements, moved by one instruction. Their address must be a multiple of their size.
template <class Element, int N> struct alignas(sizeof(Element) * N) Pack { Element at[N]; };

template <class Element, int N> INLINE void load(float (&values)[N], const Element* source) {
    const Pack<Element, N> pack = *reinterpret_cast<const Pack<Element, N>*>(source);
#pragma unroll
    for (int lane = 0; lane < N; ++lane) values[lane] = widen(pack.at[lane]);
}

template <class Element, int N> INLINE void store(Element* target, const float (&values)[N]) {
    Pack<Element, N> pack;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) narrow(pack.at[lane], values[lane]);
    *reinterpret_cast<Pack<Element, N>*>(target) = pack;
}
