// A work-item owns `share` tokens. It works out a vector of angles, and turns every head by them.
#include "../prelude/cpu.h"

#ifdef INTERLEAVED
// A vector holds both values of eight pairs.
#define SIDES 1
#define TABLE(type, row) PASTE(widen_, type)(LOAD_BITS(type, row + at / 2, count / 2)).s0011223344556677
#define TURN(place) { \
    float16 both = LOAD(X_TYPE, x + place); \
    STORE(Y_TYPE, y + place, both * c + both.s1032547698badcfe * ((LANE_NUMBERS & 1) == 0 ? -s : s)); \
}
#else
#define SIDES 2
#define TABLE(type, row) LOAD(type, row + at)
#define TURN(place) { \
    float16 a = LOAD(X_TYPE, x + place), b = LOAD(X_TYPE, x + place + pairs); \
    STORE(Y_TYPE, y + place, a * c - b * s); \
    STORE(Y_TYPE, y + place + pairs, b * c + a * s); \
}
#endif

#ifdef TABLES
#define ANGLES float16 c = TABLE(COS_TYPE, cosines + token * pairs), s = TABLE(SIN_TYPE, sines + token * pairs)
#else
// Whole circles are dropped, since the driver's functions are slow on large angles.
#define ANGLES \
    float16 pair = __builtin_convertvector(((int)at + LANE_NUMBERS) * SIDES / 2, float16); \
    float16 circles = (float)BROADCAST(POSITION_TYPE, positions[token]).x * fast_exp2(pair * log2_ratio) * 0.159154943f; \
    float16 angle = (circles - BY_HALVES(rint, circles)) * 6.28318531f; \
    float16 c = BY_HALVES(cos, angle), s = BY_HALVES(sin, angle)
#endif

#define EACH_HEAD(place, offset) for (long place = start + (offset); place < start + heads * dim; place += dim)

__kernel void rope_cpu(
    __global const Stored(X_TYPE)* restrict x, __global const Stored(POSITION_TYPE)* restrict positions,
    __global const Stored(COS_TYPE)* restrict cosines, __global const Stored(SIN_TYPE)* restrict sines,
    __global Stored(Y_TYPE)* restrict y, long tokens, long heads, long dim, long pairs, long share, float log2_ratio) {
    long first = get_global_id(0) * share, end = LESSER(first + share, tokens);
    for (long token = first; token < end; token++) {
        long start = token * heads * dim, fetched = start + heads * dim;
        EACH_VECTOR(at, 2 * pairs / SIDES,
            ANGLES;
            EACH_HEAD(place, at) {
                // The next token, from end to end.
                for (int side = 0; side < SIDES; side++, fetched += 16) PREFETCH(x + fetched, AHEAD);
                TURN(place)
            })
        EACH_VECTOR(at, dim - 2 * pairs,
            EACH_HEAD(place, 2 * pairs + at) STORE(Y_TYPE, y + place, LOAD(X_TYPE, x + place));)
    }
}
