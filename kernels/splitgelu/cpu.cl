// A work-item owns `share` whole rows.
#include "../prelude/cpu.h"
#define REAL float16
#include "../prelude/gelu.h"

#ifdef BIAS
#define HALF(column) (LOAD(X_TYPE, row + column, count) + LOAD(BIAS_TYPE, bias + column, count))
#else
#define HALF(column) LOAD(X_TYPE, row + column, count)
#endif

__kernel void splitgelu_cpu(__global const Stored(X_TYPE)* restrict x,
                            __global const Stored(BIAS_TYPE)* restrict bias,
                            __global Stored(Y_TYPE)* restrict y, long rows, long cols, long share) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    for (long index = first; index < end; index++) {
        __global const Stored(X_TYPE)* row = x + 2 * index * cols;
        EACH_VECTOR(at, cols,
            // The next row, from end to end: one stream comes faster than two halves do.
            PREFETCH(row + 2 * (cols + at), AHEAD);
            PREFETCH(row + 2 * (cols + at) + 16, AHEAD);
            STORE(Y_TYPE, y + index * cols + at, HALF(at) * GELU(HALF(cols + at)), count);)
    }
}
