// One row of a against WIDTH vectors of b's columns, for a group. Its slices take the rows of b in
// turn, with DEPTH loads in flight a thread. The last vector of a row may reach into the next.
// With several PARTS a group takes only its share of the rows. Their sums are GATHERED, or left for join.c.
#include "../prelude/unaligned.h"
#include "../prelude/gather.h"
#include "form.h"

#define Part float
#define TEAM_SLOTS 1
FUNCTION float merged(float one, float other) { return one + other; }
#if WAVE > 1
FUNCTION float shuffled(float sum, uint mask) { return as_float(shuffle_xor(as_uint(sum), mask)); }
#endif
#include "../prelude/team.h"
#include "../prelude/slices.h"

#define ROUND to_uint(PARTS * SLICES * DEPTH)
// Behind a branch a load would wait for those before it, so the last row is read again.
#define TERM(turn) min(first + (turn) * to_uint(SLICES), k - 1u)
#define START(turn) ((matrix * k + TERM(turn)) * n + own)
#define SLOT(part, column) (((part) * batch * m + a_row) * n + left + (column))
#define FETCH_ROUND { \
    EACH(turn, DEPTH) factors[turn] = GET(A_TYPE, a, a_row * k + TERM(turn)); \
    FETCH_MANY(B_TYPE, b, to_index(batch / group) * k * n, DEPTH, START, words) \
}

KERNEL(matmul_columns, TENSORS SLOTS_TO_GATHER(4), SIZES) {
    SLICE_MEMORY
    uint part = to_uint(GROUP_ID) % to_uint(PARTS), place = to_uint(GROUP_ID) / to_uint(PARTS);
    uint sharers = group * m, groups_across = (n + WIDTH * LANES - 1u) / (WIDTH * LANES);
    uint left = place / sharers % groups_across * WIDTH * LANES, own = left + ACROSS * LANES;
    Index matrix = place / sharers / groups_across, a_row = matrix * sharers + place % sharers;
    // A group past the end stays for the barriers, with nothing to sum.
    uint columns = a_row < to_index(batch) * m ? n : 0u, terms = own < columns ? k : 0u;

    float sums[LANE_COUNT];
    EACH(lane, LANES) sums[lane] = 0.0f;
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    uint first = part * to_uint(SLICES * DEPTH) + SLICE, words[DEPTH][RAW_WORDS(B_TYPE)];
    float factors[DEPTH];
    if (terms != 0u) FETCH_ROUND
    while (first < terms) {
        EACH(turn, DEPTH) if (first + turn * to_uint(SLICES) < k) {
            CUT(B_TYPE, START(turn), words[turn])
            EACH(lane, LANES) sums[lane] += factors[turn] * LANE(B_TYPE, words[turn], lane);
        }
        first += ROUND;
        if (first < k) FETCH_ROUND
    }
    EACH(lane, LANES) LEAVE(lane, sums[lane]);
#ifdef GATHERED
    EACH_COLUMN(column, sum, if (left + column < columns) {
        if (part + 1u < to_uint(PARTS)) HAND_IN(SLOT(part, column), never_zero(sum));
        else {
            uint taken[PARTS - 1];
            TAKE(SLOT(0u, column), batch * m * n, PARTS - 1, taken)
            EACH(other, PARTS - 1) sum += as_float(~taken[other]);
            FINISH(a_row, left + column, sum);
        }
    })
#else
    EACH_COLUMN(column, sum, { if (left + column < columns) FINISH(part * batch * m + a_row, left + column, sum); })
#endif
}
