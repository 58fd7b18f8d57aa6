// Each lane keeps its own best value, and where it saw that first. A 16-bit value is put in the
// upper half of a float, where it sorts as it should, so no type needs converting.
#include "../common/cpu.h"

#ifdef MINIMUM
#define BEATS(a, b) ((a) < (b))
#define WORST INFINITY
#else
#define BEATS(a, b) ((a) > (b))
#define WORST (-INFINITY)
#endif
#define BETTER(a, b) (BEATS(a, b) ? (a) : (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define FOLDED(type, lanes, pick) ({ \
    type##16 all = (lanes); \
    type##8 eight = pick(all.lo, all.hi); \
    type##4 four = pick(eight.lo, eight.hi); \
    type##2 two = pick(four.lo, four.hi); \
    pick(two.x, two.y); \
})
#define LINES 4

INLINE float16 keys_of(__global const Stored* from, int count) {
    uint16 bits = widened(load_bits(from, count)) << (32 - 8 * sizeof(Stored));
#ifdef F16
    bits = (bits & INT_MAX) > 0x7C000000 ? (uint16)INT_MAX : bits;
#endif
    return LANE_NUMBERS < count ? as_float16(bits) : WORST;
}

INLINE void keep_better(float16 keys, int along, float16* best, int16* index) {
#ifdef PROPAGATE
    int16 wins = (BEATS(keys, *best) | keys != keys) & *best == *best;
#else
    int16 wins = BEATS(keys, *best);
#endif
    *index = wins ? along : *index;
    *best = wins ? keys : *best;
}

// For a row in which nothing beat WORST. It may hold that very value, behind some NaNs.
static int first_number(__global const Stored* from, long dim, long stride) {
    for (long along = 0; along < dim; along++)
        if (!isnan(keys_of(from + along * stride, 1).x)) return along;
    return 0;
}

// A work-item owns `share` whole rows.
__kernel void argmax_cpu_rows(__global const Stored* restrict x, __global int* restrict y, long rows,
                              long dim, long share) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    for (long row = first; row < end; row++) {
        float16 best = WORST;
        int16 index = 0;
        EACH_VECTOR(at, dim,
            PREFETCH(x + row * dim + at, AHEAD);
            keep_better(keys_of(x + row * dim + at, count), at, &best, &index);)
        float top = FOLDED(float, best, BETTER);
        int at_nan = FOLDED(int, best != best ? index + LANE_NUMBERS : INT_MAX, LESSER);
        int at_top = FOLDED(int, best == top ? index + LANE_NUMBERS : INT_MAX, LESSER);
        y[row] = at_nan != INT_MAX ? at_nan : top != WORST ? at_top : first_number(x + row * dim, dim, 1);
    }
}

// A work-item owns a block of neighbouring columns, wide enough for each read to be a stream.
__kernel void argmax_cpu_columns(__global const Stored* restrict x, __global int* restrict y, long dim,
                                 long inner) {
    long blocks = (inner - 1) / BLOCK + 1, outer = get_global_id(0) / blocks;
    long first = get_global_id(0) % blocks * BLOCK, width = min(inner - first, (long)BLOCK);
    x += outer * dim * inner + first;
    y += outer * inner + first;
    float16 best[BLOCK / 16];
    int16 index[BLOCK / 16];
    for (long at = 0; at < width; at += 16) best[at / 16] = WORST, index[at / 16] = 0;
    for (long along = 0; along < dim; along += LINES) {
        EACH_VECTOR(at, width,
            float16 keys = best[at / 16]; int16 found = index[at / 16];
            _Pragma("unroll") for (int line = 0; line < LINES; line++) {
                // The last line may come again, and does not beat itself.
                long place = LESSER(along + line, dim - 1);
                PREFETCH(x + place * inner + at, AHEAD);
                keep_better(keys_of(x + place * inner + at, count), place, &keys, &found);
            }
            best[at / 16] = keys; index[at / 16] = found;)
    }
    for (long at = 0; at < width; at++) y[at] = ((int*)index)[at];
    for (long start = 0; start < width; start += 16)
        if (FOLDED(int, best[start / 16] == WORST, LESSER))
            for (long at = start; at < LESSER(start + 16, width); at++)
                if (((float*)best)[at] == WORST) y[at] = first_number(x + at, dim, inner);
}
