// The overlap of two boxes, rounded as the host rounds it. Needs T, which is float or double.

#ifdef __CUDACC_RTC__
// These are never fused with the addition after them.
INLINE float times(float first, float second) { return __fmul_rn(first, second); }
INLINE double times(double first, double second) { return __dmul_rn(first, second); }
#else
INLINE T times(T first, T second) { return first * second; }
#endif

struct Box { T left, top, right, bottom; };

INLINE T area_of(const Box& box, T margin) { return times(box.right - box.left + margin, box.bottom - box.top + margin); }

INLINE T overlap_of(const Box& box, const Box& other, T margin) {
    const T width = min(box.right, other.right) - max(box.left, other.left) + margin;
    const T height = min(box.bottom, other.bottom) - max(box.top, other.top) + margin;
    const T shared = times(width > 0 ? width : 0, height > 0 ? height : 0);
    const T both = area_of(box, margin) + area_of(other, margin) - shared;
    return both == 0 ? 0 : shared / both;
}
