// One row of a against ROWS rows of a transposed b, for a team. Memory bounds it, so each weight is read
// once, all of a step's loads are issued before the first is used, and a's values serve all ROWS.
// Teams that take the same weights for other rows of a are neighbours, and find them in the cache.
#define LANE_COUNT 4
#include "../prelude/vectors.h"
#include "../prelude/blocks.h"
#include "../prelude/functions.h"
#include "form.h"
#include "weights.h"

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

KERNEL(matmul_rows, TENSORS, SIZES AND VALUE(uint, magic)) {
    TEAM_MEMORY
    uint team = to_uint(TEAM_ID), sharers = group * m, teams_across = (n + to_uint(ROWS) - 1u) / to_uint(ROWS);
    uint left = team / sharers % teams_across * to_uint(ROWS);
    Index matrix = team / sharers / teams_across, a_row = matrix * sharers + team % sharers;
    // A team past the end stays for the barriers, with nothing to sum.
    uint pieces = a_row < to_index(batch) * m ? k / (4u * RUNS) : 0u;

    Part part;
    Index starts[ROWS];
    EACH(row, ROWS) part.sums[row] = 0.0f, starts[row] = (matrix * n + min(left + row, n - 1u)) * ROW_LENGTH(k);
    for (uint at = MEMBER; at < pieces; at += to_uint(TEAM)) {
        Piece fetched[ROWS];
        EACH(row, ROWS) FETCH(fetched[row], starts[row], at)
        float terms[RUNS][4];
        EACH(run, RUNS) READ_VALUES(A_TYPE, a, (a_row * k + first_term(at, run)) / 4u, terms[run])
        EACH(row, ROWS) {
            Piece piece = aligned(fetched[row], at);
            float sum = 0.0f;
            EACH(index, 4u * RUNS) sum += weight(piece, index, magic) * terms[index / 4u][index % 4u];
            part.sums[row] += factor(piece) * sum;
        }
    }
    part = TEAM_MERGE(part, 0u);
    EACH(row, ROWS) if (MEMBER == row % to_uint(TEAM) && pieces != 0u && left + row < n)
        FINISH(a_row, left + row, part.sums[row]);
}
