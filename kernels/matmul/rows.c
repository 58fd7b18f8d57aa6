// One row of a against ROWS rows of a transposed b, for a team. Memory bounds it, so each weight is read
// once, all of a step's loads are issued before the first is used, and a's values serve all ROWS.
// Teams that take the same weights for other rows of a are neighbours, and find them in the cache.
#include "../prelude/unaligned.h"
#include "form.h"

STRUCT(Part, float sums[ROWS];)
#define TEAM_SLOTS 1

FUNCTION Part merged(Part one, Part other) {
    EACH(row, ROWS) one.sums[row] += other.sums[row];
    return one;
}

#if WAVE > 1
FUNCTION Part shuffled(Part part, uint mask) {
    EACH(row, ROWS) part.sums[row] = as_float(shuffle_xor(as_uint(part.sums[row]), mask));
    return part;
}
#endif

#include "../prelude/team.h"

// Rows that are LANES apart begin at the same lane of a vector, so only a is read out of line.
#ifdef ALIGNED
#define APART 1u
#else
#define APART LANES
#endif
#define ROW(row) (left + (row) * APART)
#define FACTORS(only) (a_row * k + head + vector * LANES)

KERNEL(matmul_rows, TENSORS, SIZES) {
    TEAM_MEMORY
    uint team = to_uint(TEAM_ID), sharers = group * m, band = to_uint(ROWS) * APART;
    uint teams_across = (n + band - 1u) / band * APART, across = team / sharers % teams_across;
    uint left = across / APART * band + across % APART;
    Index matrix = team / sharers / teams_across, a_row = matrix * sharers + team % sharers;
    // A team past the end stays for the barriers, with nothing to sum.
    uint terms = a_row < to_index(batch) * m && left < n ? k : 0u;

    Part part;
    Index starts[ROWS];
    EACH(row, ROWS) part.sums[row] = 0.0f, starts[row] = (matrix * n + (ROW(row) < n ? ROW(row) : left)) * k;
    uint head = min((0u - to_uint(starts[0])) % APART, terms), vectors = (terms - head) / LANES;
    for (uint vector = MEMBER; vector < vectors; vector += to_uint(TEAM)) {
        uint weights[ROWS][4], factors[1][RAW_WORDS(A_TYPE)];
        EACH(row, ROWS) READ(B_TYPE, b, (starts[row] + head) / LANES + vector, weights[row])
        FETCH_MANY(A_TYPE, a, to_index(batch) * m * k, 1, FACTORS, factors)
        CUT(A_TYPE, FACTORS(0u), factors[0])
        EACH(row, ROWS) EACH(lane, LANES)
            part.sums[row] += LANE(B_TYPE, weights[row], lane) * LANE(A_TYPE, factors[0], lane);
    }
#ifndef ALIGNED
    // The terms before and behind the whole vectors.
    for (uint edge = MEMBER; edge < terms - vectors * LANES; edge += to_uint(TEAM)) {
        uint term = edge < head ? edge : edge + vectors * LANES;
        EACH(row, ROWS) part.sums[row] += GET(B_TYPE, b, starts[row] + term) * GET(A_TYPE, a, a_row * k + term);
    }
#endif
    part = TEAM_MERGE(part, 0u);
    EACH(row, ROWS) if (MEMBER == row % to_uint(TEAM) && terms != 0u && ROW(row) < n)
        FINISH(a_row, ROW(row), part.sums[row]);
}
