// A work-item owns `share` whole rows. A row comes from memory once and stays in the cache for its
// other two passes. Three rows are in hand at once, each in another pass, so memory is never idle.
#include "../prelude/cpu.h"
#include "form.h"

FUNCTION float total_of(float16 lanes) {
    float8 eight = lanes.lo + lanes.hi;
    float4 four = eight.lo + eight.hi;
    return (four.x + four.y) + (four.z + four.w);
}

#ifdef RESIDUAL
#define ROW(at) (LOAD(X_TYPE, x + at, count) + LOAD(R_TYPE, r + at, count))
#define KEEP_SUM(at, values) STORE(SUM_TYPE, sum + at, values, count)
#define FETCH(at) PREFETCH(x + at, AHEAD); PREFETCH(r + at, AHEAD)
#else
#define ROW(at) LOAD(X_TYPE, x + at, count)
#define KEEP_SUM(at, values)
#define FETCH(at) PREFETCH(x + at, AHEAD)
#endif

__kernel void layernorm_cpu(
    __global const Stored(X_TYPE)* restrict x, __global const Stored(R_TYPE)* restrict r,
    __global const Stored(GAMMA_TYPE)* restrict gamma, __global const Stored(BETA_TYPE)* restrict beta,
    __global Stored(Y_TYPE)* restrict y, __global Stored(SUM_TYPE)* restrict sum,
    long rows, long cols, long share, uint rms, uint affine, float eps) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    float mean = 0.0f, next_mean = 0.0f, scale = 0.0f;
    for (long row = first - 2; row < end; row++) {
        long start = row * cols;
        bool sums = row + 2 < end, spreads = row + 1 >= first && row + 1 < end, writes = row >= first;
        float16 total = 0.0f, squares = 0.0f;
        EACH_VECTOR(at, cols,
            if (sums) {
                FETCH(start + 2 * cols + at);
                total += ROW(start + 2 * cols + at);
            }
            if (spreads) {
                float16 deviation = LANE_NUMBERS < count ? ROW(start + cols + at) - next_mean : 0.0f;
                squares += deviation * deviation;
            }
            if (writes) {
                float16 values = ROW(start + at);
                float16 result = (values - mean) * scale;
                if (affine)
                    result = AFFINE(result, LOAD(GAMMA_TYPE, gamma + at, count), LOAD(BETA_TYPE, beta + at, count));
                STORE(Y_TYPE, y + start + at, result, count);
                KEEP_SUM(start + at, values);
            })
        mean = next_mean, scale = rsqrt(total_of(squares) / cols + eps);
        next_mean = rms ? 0.0f : total_of(total) / cols;
    }
}
