// The sum of `count` values, and their squared deviations from their own mean, merged over a team.
STRUCT(Moments, float of[3];)
#define TOTAL of[0]
#define SQUARES of[1]
#define COUNT of[2]

FUNCTION Moments moments(float total, float squares, float count) {
    Moments made;
    made.TOTAL = total, made.SQUARES = squares, made.COUNT = count;
    return made;
}

FUNCTION float per(float total, float count) { return total * fast_reciprocal(fmax(count, 1.0f)); }

FUNCTION Moments merged(Moments a, Moments b) {
    float count = a.COUNT + b.COUNT, apart = per(a.TOTAL, a.COUNT) - per(b.TOTAL, b.COUNT);
    return moments(a.TOTAL + b.TOTAL, a.SQUARES + (b.SQUARES + apart * per(a.COUNT * b.COUNT, count) * apart), count);
}

#if WAVE > 1
FUNCTION Moments shuffled(Moments own, uint mask) {
    EACH(k, 3) own.of[k] = as_float(shuffle_xor(as_uint(own.of[k]), mask));
    return own;
}
#endif

#define Part Moments
#define TEAM_SLOTS 1
#include "../prelude/team.h"
