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

STRUCT(Part, float sum; float count;)
#define TEAM_SLOTS 4

FUNCTION Part merged(Part a, Part b) {
    a.sum += b.sum, a.count += b.count;
    return a;
}

#if WAVE > 1
FUNCTION Part shuffled(Part own, uint mask) {
    own.sum = as_float(shuffle_xor(as_uint(own.sum), mask));
    own.count = as_float(shuffle_xor(as_uint(own.count), mask));
    return own;
}
#endif

#include "../prelude/team.h"

// A team has at most 32 threads. Where those need no barrier, a wave may skip a join that is of no use.
#if WAVE >= 32
#define SUM(part, slot) wave_merge(part, to_uint(TEAM), slot)
#define MAY_SKIP_UNLESS(is_wanted) if (is_wanted)
#define JOIN_MEMORY
#else
#define SUM TEAM_MERGE
#define MAY_SKIP_UNLESS(is_wanted)
#define JOIN_MEMORY TEAM_MEMORY
#endif

// Joins `each` of the moments that the team's members come to in `loop`. It takes two slots, since two
// rounds of plain sums are quicker than one of joins.
#define JOIN(whole, loop, each, slot) { \
    Part values, deviations; \
    values.sum = values.count = deviations.sum = deviations.count = 0.0f; \
    loop values.sum += each.MEAN * each.COUNT, values.count += each.COUNT; \
    values = SUM(values, slot); \
    float mean = per(values.sum, values.count); \
    loop deviations.sum += squares_about(each, mean); \
    whole = moments(mean, SUM(deviations, slot + 1u).sum, values.count); \
}
#define ONCE
