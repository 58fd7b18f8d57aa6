// A work-item owns `share` whole rows.
#include "../common/cpu.h"

#define FUNCTION INLINE
#define REAL float16
#undef fabs
#define fabs(value) as_float16(as_uint16(value) & 0x7FFFFFFF)
#define fast_reciprocal(value) (1.0f / (value))

// The driver's exp2 is a call for each vector. This is the series of 2^x about the nearest integer.
INLINE float16 fast_exp2(float16 x) {
    float16 bounded = x < -127.0f ? -127.0f : x > 128.0f ? 128.0f : x;
    // At this size a float holds only integers, so the sum has round(x) in its low bits.
    float16 shifted = bounded + 0x1.8p23f, rest = bounded - (shifted - 0x1.8p23f);
    float16 series = 1.52527338e-5f * rest + 1.54035304e-4f;
    series = series * rest + 1.33335581e-3f;
    series = series * rest + 9.61812911e-3f;
    series = series * rest + 5.55041087e-2f;
    series = series * rest + 0.240226507f;
    series = series * rest + 0.693147181f;
    return (series * rest + 1.0f) * as_float16((as_uint16(shifted) + 127) << 23);
}

#include "gate.h"

#ifdef BIAS
#define INPUT(column) (load(row + column, count) + load(bias + column, count))
#else
#define INPUT(column) load(row + column, count)
#endif

__kernel void splitgelu_cpu(__global const Stored* restrict x, __global const Stored* restrict bias,
                            __global Stored* restrict y, long rows, long cols, long share) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    for (long index = first; index < end; index++) {
        __global const Stored* row = x + 2 * index * cols;
        EACH_VECTOR(at, cols,
            PREFETCH(row + at, AHEAD);
            PREFETCH(row + cols + at, AHEAD);
            float16 right = INPUT(cols + at);
            store(y + index * cols + at, INPUT(at) * (right * gate(right)), count);)
    }
}
