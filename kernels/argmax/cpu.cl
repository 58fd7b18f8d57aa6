// Each lane keeps its own best value, and where it saw that.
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
    return LANE_NUMBERS < count ? LOAD(X_TYPE, from) : WORST;
}

// The next `best` does not wait for the comparison, so a row's chain is one instruction long.
FUNCTION void keep_better(float16 keys, int16 along, float16* best, int16* index) {
#if (ORDER & 2) && defined(LAST)
    int16 wins = TAKES_OVER(keys, *best) | keys != keys;
#elif ORDER & 2
    int16 wins = (BEATS(keys, *best) | keys != keys) & *best == *best;
#else
    int16 wins = TAKES_OVER(keys, *best);
#endif
    *index = wins ? along : *index;
    *best = BETTER(keys, *best);
    if (ORDER & 2) *best = keys != keys ? keys : *best;
}

// For a row in which nothing beat WORST. It may hold that very value, among some NaNs.
static int find_number(__global const Stored(X_TYPE)* from, long dim, long stride) {
    for (long turn = 0; turn < dim; turn++) {
        long along = IN_TIE_ORDER(turn, dim);
        float key = keys_of(from + along * stride, 1).x;
        if (key == key) return along;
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
// its own, which keeps more loads in flight and hides the wait at a row's end.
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
        int16 along = -16;
        EACH_VECTOR(at, dim,
            // Counted in a vector, since a move from a single number is slow.
            along = rest ? (int16)at : along + 16;
            EACH_STREAM {
                PREFETCH(x + row[stream] * dim + at, AHEAD);
                keep_better(keys_of(x + row[stream] * dim + at, count), along, best + stream, index + stream);
            })
        EACH_STREAM y[row[stream]] = winner(best[stream], index[stream], x + row[stream] * dim, dim);
    }
}

// A work-item owns `share` blocks of neighbouring columns, each wide enough for a read to be a stream.
__kernel void argmax_cpu_columns(__global const Stored(X_TYPE)* restrict x, __global uint* restrict y, long outer,
                                 long dim, long inner, long share) {
    long across = (inner - 1) / BLOCK + 1, first = get_global_id(0) * share;
    float16 best[BLOCK / 16];
    int16 index[BLOCK / 16];
    for (long block = first; block < LESSER(first + share, outer * across); block++) {
        long left = block % across * BLOCK, width = LESSER(inner - left, BLOCK);
        __global const Stored(X_TYPE)* from = x + block / across * dim * inner + left;
        __global uint* to = y + block / across * inner + left;
        for (long along = 0; along < dim; along += STREAMS) {
            EACH_VECTOR(at, width,
                long own = (at + 15) / 16;
                float16 keys = along ? best[own] : WORST; int16 found = along ? index[own] : 0;
                EACH_STREAM {
                    // The last line may come again, which changes nothing.
                    long place = LESSER(along + stream, dim - 1);
                    PREFETCH(from + place * inner + at, AHEAD);
                    keep_better(keys_of(from + place * inner + at, count), (int16)place, &keys, &found);
                }
                best[own] = keys; index[own] = found;
                // Written while the loads still flow: a pass of its own would leave memory idle.
                if (along + STREAMS >= dim) {
                    STORE(i32, to + at, found);
                    if (FOLDED(int, IS_NEW & keys == WORST, LESSER))
                        for (int lane = 0; lane < count; lane++)
                            if (keys[lane] == WORST) to[at + lane] = find_number(from + at + lane, dim, inner);
                })
        }
    }
}
