// Each lane keeps its own best value, and where it saw that. A 16-bit value is put in the
// upper half of a float, where it sorts as it should, so no type needs converting.
#include "../prelude/cpu.h"

#if ORDER & 1
#define BEATS(a, b) ((a) < (b))
#define WORST INFINITY
#else
#define BEATS(a, b) ((a) > (b))
#define WORST (-INFINITY)
#endif
#define BETTER(a, b) (BEATS(a, b) ? (a) : (b))

#ifdef LAST
#define TAKES_OVER(later, earlier) (BEATS(later, earlier) | (later) == (earlier))
#define TIE_WINNER GREATER
#define NOWHERE (-1)
#define IN_TIE_ORDER(turn, dim) ((dim) - 1 - (turn))
#else
#define TAKES_OVER BEATS
#define TIE_WINNER LESSER
#define NOWHERE INT_MAX
#define IN_TIE_ORDER(turn, dim) (turn)
#endif

#define EACH_STREAM _Pragma("unroll") for (int stream = 0; stream < STREAMS; stream++)

FUNCTION float16 keys_of(__global const Stored(X_TYPE)* from, int count) {
    const int shift = 32 - 8 * BYTES(X_TYPE);
    uint16 bits = LOAD_BITS(X_TYPE, from, count) << shift;
    // A type with a shorter exponent than a float's has its NaNs elsewhere.
    uint infinity = PASTE(narrow_, X_TYPE)((float16)INFINITY).x << shift;
    if (infinity != as_uint(INFINITY)) bits = (bits & INT_MAX) > infinity ? (uint16)INT_MAX : bits;
    return LANE_NUMBERS < count ? as_float16(bits) : WORST;
}

FUNCTION void keep_better(float16 keys, int along, float16* best, int16* index) {
#if (ORDER & 2) && defined(LAST)
    int16 wins = TAKES_OVER(keys, *best) | keys != keys;
#elif ORDER & 2
    int16 wins = (BEATS(keys, *best) | keys != keys) & *best == *best;
#else
    int16 wins = TAKES_OVER(keys, *best);
#endif
    *index = wins ? along : *index;
    *best = wins ? keys : *best;
}

// For a row in which nothing beat WORST. It may hold that very value, among some NaNs.
static int find_number(__global const Stored(X_TYPE)* from, long dim, long stride) {
    for (long turn = 0; turn < dim; turn++) {
        long along = IN_TIE_ORDER(turn, dim);
        if (!isnan(keys_of(from + along * stride, 1).x)) return along;
    }
    return 0;
}

FUNCTION int winner(float16 best, int16 index, __global const Stored(X_TYPE)* row, long dim) {
    float top = FOLDED(float, best, BETTER);
    int at_nan = ORDER & 2 ? FOLDED(int, best != best ? index + LANE_NUMBERS : NOWHERE, TIE_WINNER) : NOWHERE;
    int at_top = FOLDED(int, best == top ? index + LANE_NUMBERS : NOWHERE, TIE_WINNER);
    return at_nan != NOWHERE ? at_nan : top != WORST ? at_top : find_number(row, dim, 1);
}

// A work-item owns `share` whole rows. It reads STREAMS of them side by side, each from a stretch of
// its own, which keeps more loads in flight than prefetching does.
__kernel void argmax_cpu_rows(__global const Stored(X_TYPE)* restrict x, __global int* restrict y, long rows,
                              long dim, long share) {
    long first = get_global_id(0) * share, end = min(first + share, rows);
    long stretch = (end - first - 1) / STREAMS + 1;
    for (long lead = first; lead < first + stretch; lead++) {
        long row[STREAMS];
        float16 best[STREAMS];
        int16 index[STREAMS];
        // The last row may come again, and gives the same answer.
        EACH_STREAM row[stream] = LESSER(lead + stream * stretch, end - 1);
        EACH_STREAM best[stream] = WORST, index[stream] = 0;
        EACH_VECTOR(at, dim,
            EACH_STREAM {
                PREFETCH(x + row[stream] * dim + at, AHEAD);
                keep_better(keys_of(x + row[stream] * dim + at, count), at, best + stream, index + stream);
            })
        EACH_STREAM y[row[stream]] = winner(best[stream], index[stream], x + row[stream] * dim, dim);
    }
}

// A work-item owns a block of neighbouring columns, wide enough for each read to be a stream.
__kernel void argmax_cpu_columns(__global const Stored(X_TYPE)* restrict x, __global int* restrict y, long dim,
                                 long inner) {
    long blocks = (inner - 1) / BLOCK + 1, outer = get_global_id(0) / blocks;
    long first = get_global_id(0) % blocks * BLOCK, width = min(inner - first, (long)BLOCK);
    x += outer * dim * inner + first;
    y += outer * inner + first;
    float16 best[BLOCK / 16];
    int16 index[BLOCK / 16];
    for (long along = 0; along < dim; along += STREAMS) {
        EACH_VECTOR(at, width,
            float16 keys = along ? best[(at + 15) / 16] : WORST; int16 found = along ? index[(at + 15) / 16] : 0;
            EACH_STREAM {
                // The last line may come again, which changes nothing.
                long place = LESSER(along + stream, dim - 1);
                PREFETCH(x + place * inner + at, AHEAD);
                keep_better(keys_of(x + place * inner + at, count), place, &keys, &found);
            }
            best[(at + 15) / 16] = keys; index[(at + 15) / 16] = found;
            // Written while the loads still flow: a pass of its own would leave memory idle.
            if (along + STREAMS >= dim) {
                for (int lane = 0; lane < count; lane++) y[at + lane] = found[lane];
                if (FOLDED(int, keys == WORST, LESSER))
                    for (long column = at; column < at + count; column++)
                        if (keys[column - at] == WORST) y[column] = find_number(x + column, dim, inner);
            })
    }
}
