// The mean of `count` values and their squared deviations from it, joined over a team.
STRUCT(Moments, float of[3];)
#define MEAN of[0]
#define SQUARES of[1]
#define COUNT of[2]

FUNCTION Moments moments(float mean, float squares, float count) {
    Moments made;
    made.MEAN = mean, made.SQUARES = squares, made.COUNT = count;
    return made;
}

#define NO_MOMENTS moments(0.0f, 0.0f, 0.0f)

FUNCTION float per(float total, float count) { return total * fast_reciprocal(fmax(count, 1.0f)); }

FUNCTION float squares_about(Moments some, float mean) {
    return some.SQUARES + (some.MEAN - mean) * some.COUNT * (some.MEAN - mean);
}

FUNCTION Moments joined(Moments a, Moments b) {
    float count = a.COUNT + b.COUNT, mean = per(a.MEAN * a.COUNT + b.MEAN * b.COUNT, count);
    return moments(mean, squares_about(a, mean) + squares_about(b, mean), count);
}

#define Part float
#define TEAM_SLOTS 4
FUNCTION float merged(float one, float other) { return one + other; }
#if WAVE > 1
FUNCTION float shuffled(float sum, uint mask) { return as_float(shuffle_xor(as_uint(sum), mask)); }
#endif
#include "../prelude/team.h"

// A team has at most 32 threads. Where those need no barrier, a wave may skip a join that is of no use.
#if WAVE >= 32
#define SUM(part, members, slot) wave_merge(part, min(members, to_uint(TEAM)), slot)
#define MAY_SKIP_UNLESS(is_wanted) if (ALL_LANES(is_wanted))
#define JOIN_MEMORY
#else
#define SUM(part, members, slot) TEAM_MERGE(part, slot)
#define MAY_SKIP_UNLESS(is_wanted)
#define JOIN_MEMORY TEAM_MEMORY
#endif

// Joins `each` of the moments that the team's first `members` come to in `loop`, which are of `count` values in all.
// It takes two slots, since two rounds of plain sums are quicker than one of joins.
#define JOIN(whole, count, members, loop, each, slot) { \
    float total = 0.0f, spread = 0.0f; \
    loop total += each.MEAN * each.COUNT; \
    float mean = per(SUM(total, members, slot), count); \
    loop spread += squares_about(each, mean); \
    whole = moments(mean, SUM(spread, members, slot + 1u), count); \
}
#define ONCE
