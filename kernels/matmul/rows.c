// One row of a against ROWS rows of a transposed b, for a team. Memory bounds it, so each weight is read
// once, all of a step's loads are issued before the first is used, and a's values serve all ROWS.
// Teams that take the same weights for other rows of a are neighbours, and find them in the cache.
#include "../prelude/vectors.h"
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

KERNEL(matmul_rows, TENSORS, SIZES) {
    TEAM_MEMORY
    uint team = to_uint(TEAM_ID), sharers = group * m, teams_across = (n + to_uint(ROWS) - 1u) / to_uint(ROWS);
    uint left = team / sharers % teams_across * to_uint(ROWS);
    Index matrix = team / sharers / teams_across, a_row = matrix * sharers + team % sharers;
    // A team past the end stays for the barriers, with nothing to sum.
    uint vectors = a_row < to_index(batch) * m ? k / LANES : 0u;

    Part part;
    Index starts[ROWS];
    EACH(row, ROWS) part.sums[row] = 0.0f, starts[row] = (matrix * n + min(left + row, n - 1u)) * vectors;
    for (uint at = MEMBER; at < vectors; at += to_uint(TEAM)) {
        uint words[ROWS][4];
        float terms[LANE_COUNT];
        EACH(row, ROWS) READ(B_TYPE, b, starts[row] + at, words[row])
        READ_VALUES(A_TYPE, a, a_row * vectors + at, terms)
        EACH(row, ROWS) EACH(lane, LANES) part.sums[row] += LANE(B_TYPE, words[row], lane) * terms[lane];
    }
    part = TEAM_MERGE(part, 0u);
    EACH(row, ROWS) if (MEMBER == row % to_uint(TEAM) && vectors != 0u && left + row < n)
        FINISH(a_row, left + row, part.sums[row]);
}
