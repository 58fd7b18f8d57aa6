// A work-item owns `share` whole rows. A row comes from memory once and stays in the cache for its
// other two passes. Three rows are in hand at once, each in another pass, so memory is never idle.
#include "../common/cpu.h"

INLINE float total_of(float16 lanes) {
    float8 eight = lanes.lo + lanes.hi;
    float4 four = eight.lo + eight.hi;
    return (four.x + four.y) + (four.z + four.w);
}

#ifdef RESIDUAL
#define INPUT(at) (load(x + at, count) + load(r + at, count))
#define KEEP_SUM(at, values) store(sum + at, values, count)
#define FETCH(at) PREFETCH(x + at, AHEAD); PREFETCH(r + at, AHEAD)
#else
#define INPUT(at) load(x + at, count)
#define KEEP_SUM(at, values)
#define FETCH(at) PREFETCH(x + at, AHEAD)
#endif

__kernel void layernorm_cpu(__global const Stored* restrict x, __global const Stored* restrict r,
                            __global const Stored* restrict gamma, __global const Stored* restrict beta,
                            __global Stored* restrict y, __global Stored* restrict sum, long rows,
                            long cols, long share, uint rms, uint affine, float eps) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    float mean = 0.0f, next_mean = 0.0f, scale = 0.0f;
    for (long row = first - 2; row < end; row++) {
        long start = row * cols;
        bool sums = row + 2 < end, spreads = row + 1 >= first && row + 1 < end, writes = row >= first;
        float16 total = 0.0f, squares = 0.0f;
        EACH_VECTOR(at, cols,
            if (sums) {
                FETCH(start + 2 * cols + at);
                total += INPUT(start + 2 * cols + at);
            }
            if (spreads) {
                float16 deviation = LANE_NUMBERS < count ? INPUT(start + cols + at) - next_mean : 0.0f;
                squares += deviation * deviation;
            }
            if (writes) {
                float16 values = INPUT(start + at);
                float16 result = (values - mean) * scale;
                if (affine) result = result * load(gamma + at, count) + load(beta + at, count);
                store(y + start + at, result, count);
                KEEP_SUM(start + at, values);
            })
        mean = next_mean, scale = rsqrt(total_of(squares) / cols + eps);
        next_mean = rms ? 0.0f : total_of(total) / cols;
    }
}
