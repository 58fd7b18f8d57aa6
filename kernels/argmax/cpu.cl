// Values become integers that sort as they do, so no type needs converting. Each lane keeps its own
// best key, and where it saw it first.
#include "../common/cpu.h"

#ifdef F16
#define INFINITE 0x7C000000
#else
#define INFINITE 0x7F800000
#endif
#ifdef PROPAGATE
#define NAN_KEY INT_MAX
#else
#define NAN_KEY (INT_MIN + 1)
#endif
#define AHEAD (2048 / sizeof(Stored))
#define BLOCK_VECTORS 64

INLINE int16 keys_of(__global const Stored* from, int count) {
    int16 bits = as_int16(widened(load_bits(from, count)) << (32 - 8 * sizeof(Stored)));
    int16 magnitude = bits & INT_MAX;
#ifdef MINIMUM
    int16 keys = bits < 0 ? magnitude : -magnitude;
#else
    int16 keys = bits < 0 ? -magnitude : magnitude;
#endif
    keys = magnitude > INFINITE ? NAN_KEY : keys;
    return LANE_NUMBERS < count ? keys : INT_MIN;
}

INLINE void keep_better(int16 keys, int along, int16* best, int16* index) {
    *index = keys > *best ? along : *index;
    *best = keys > *best ? keys : *best;
}

INLINE int largest(int16 lanes) {
    int8 eight = max(lanes.lo, lanes.hi);
    int4 four = max(eight.lo, eight.hi);
    return max(max(four.x, four.y), max(four.z, four.w));
}

// A work-item owns `share` whole rows.
__kernel void argmax_cpu_rows(__global const Stored* restrict x, __global int* restrict y, long rows,
                              long dim, long share) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    for (long row = first; row < end; row++) {
        int16 best = INT_MIN, index = 0;
        EACH_VECTOR(at, dim,
            PREFETCH(x + row * dim + at + AHEAD);
            keep_better(keys_of(x + row * dim + at, count), at, &best, &index);)
        y[row] = -largest(best == largest(best) ? -(index + LANE_NUMBERS) : INT_MIN);
    }
}

// A work-item owns a block of neighbouring columns, wide enough for each read to be a stream.
__kernel void argmax_cpu_columns(__global const Stored* restrict x, __global int* restrict y, long dim,
                                 long inner) {
    long blocks = (inner - 1) / (16 * BLOCK_VECTORS) + 1, outer = get_global_id(0) / blocks;
    long first = get_global_id(0) % blocks * 16 * BLOCK_VECTORS;
    long width = min(inner - first, 16L * BLOCK_VECTORS);
    int16 best[BLOCK_VECTORS], index[BLOCK_VECTORS];
    for (long at = 0; at < width; at += 16) best[at / 16] = INT_MIN, index[at / 16] = 0;
    for (long along = 0; along < dim; along++) {
        __global const Stored* line = x + (outer * dim + along) * inner + first;
        EACH_VECTOR(at, width,
            PREFETCH(line + inner + at);
            keep_better(keys_of(line + at, count), along, best + at / 16, index + at / 16);)
    }
    for (long at = 0; at < width; at++) y[outer * inner + first + at] = ((int*)index)[at];
}
