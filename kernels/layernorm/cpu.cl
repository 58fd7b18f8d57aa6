// A work-item owns `share` whole rows. A row comes from memory once and stays in the cache for its
// other two passes, during the last of which the next row is fetched.
#include "../common/cpu.h"

INLINE float total_of(float16 lanes) {
    float8 eight = lanes.lo + lanes.hi;
    float4 four = eight.lo + eight.hi;
    return (four.x + four.y) + (four.z + four.w);
}

#ifdef RESIDUAL
#define INPUT(at) (load(x + at, count) + load(r + at, count))
#define KEEP_SUM(at, values) PREFETCH(r + cols + at); store(sum + at, values, count)
#else
#define INPUT(at) load(x + at, count)
#define KEEP_SUM(at, values)
#endif

__kernel void layernorm_cpu(__global const Stored* restrict x, __global const Stored* restrict r,
                            __global const Stored* restrict gamma, __global const Stored* restrict beta,
                            __global Stored* restrict y, __global Stored* restrict sum, long rows,
                            long cols, long share, uint rms, uint affine, float eps) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    for (long start = first * cols; start < end * cols; start += cols) {
        // Two sums that change places, so that an addition need not wait for the one before.
        float16 older = 0.0f, newer = 0.0f, next;
        if (!rms) EACH_VECTOR(at, cols, next = older + INPUT(start + at); older = newer; newer = next;)
        float mean = total_of(older + newer) / cols;

        older = newer = 0.0f;
        EACH_VECTOR(at, cols,
            float16 deviation = LANE_NUMBERS < count ? INPUT(start + at) - mean : 0.0f;
            next = older + deviation * deviation; older = newer; newer = next;)
        float scale = rsqrt(total_of(older + newer) / cols + eps);

        EACH_VECTOR(at, cols,
            PREFETCH(x + start + cols + at);
            float16 values = INPUT(start + at);
            float16 result = (values - mean) * scale;
            if (affine) result = result * load(gamma + at, count) + load(beta + at, count);
            store(y + start + at, result, count);
            KEEP_SUM(start + at, values);)
    }
}
