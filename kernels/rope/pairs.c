// A thread turns two runs of a head, which hold RUN pairs between them. It does that for HEADS heads
// of one token, so each sine is worked out once for all of them. Runs past the pairs are copied.
#include "../prelude/vectors.h"

// Where pair k has its two values: in which run, and at which place of that.
#ifdef INTERLEAVED
#define PLACE(k, second) (2u * (k) + (second))
#else
#define PLACE(k, second) ((second) * RUN + (k))
#endif
#define VALUE_OF(k, second) held[h][PLACE(k, second) / RUN][PLACE(k, second) % RUN]

KERNEL(rope_pairs,
       INPUT(0, x, X_TYPE) INPUT(1, positions, POSITION_TYPE) INPUT(2, cosines, COS_TYPE)
       INPUT(3, sines, SIN_TYPE) OUTPUT(4, y, Y_TYPE),
       VALUE(uint, tokens) AND VALUE(uint, heads) AND VALUE(uint, dim) AND VALUE(uint, pairs) AND
       VALUE(float, log2_ratio)) {
    uint pieces = dim / (2u * RUN), apart = (heads + to_uint(HEADS - 1)) / to_uint(HEADS);
    Index thread = GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, token = thread / pieces / apart;
    if (token >= tokens) return;
    uint own = to_uint(thread % pieces) * RUN, head = to_uint(thread / pieces % apart);
    bool turns = own < pairs;
    uint starts[2];
    starts[0] = turns ? own : own + pairs, starts[1] = turns ? own + pairs : own + dim / 2u;
#if defined(INTERLEAVED) && !defined(ALIGNED)
    starts[0] = 2u * own, starts[1] = 2u * own + 1u;
#endif
#define HEAD(h) (head + (h) * apart)
#define START(h, run) ((token * heads + min(HEAD(h), heads - 1u)) * dim + starts[run])

#ifndef TABLES
    float position = to_float(GET(POSITION_TYPE, positions, token));
#endif
    float held[HEADS][2][RUN];
    EACH(h, HEADS) EACH(run, 2) READ_RUN(X_TYPE, x, START(h, run), held[h][run])

    EACH(k, RUN) {
#ifdef INTERLEAVED
        uint pair = (starts[2u * k / RUN] + 2u * k % RUN) / 2u;
#else
        uint pair = own + k;
#endif
#ifdef TABLES
        Index at = token * pairs + min(pair, pairs - 1u);
        float c = GET(COS_TYPE, cosines, at), s = GET(SIN_TYPE, sines, at);
#else
        // Whole circles are dropped, since the fast functions hold only up to pi.
        float circles = position * fast_exp2(to_float(pair) * log2_ratio) * 0.159154943f;
        float angle = (circles - rint(circles)) * 6.28318531f, c = fast_cos(angle), s = fast_sin(angle);
#endif
        EACH(h, HEADS) {
            float a = VALUE_OF(k, 0u), b = VALUE_OF(k, 1u);
            VALUE_OF(k, 0u) = turns ? a * c - b * s : a;
            VALUE_OF(k, 1u) = turns ? b * c + a * s : b;
        }
    }
    EACH(h, HEADS) if (HEAD(h) < heads) EACH(run, 2) WRITE_RUN(Y_TYPE, y, START(h, run), held[h][run])
}
