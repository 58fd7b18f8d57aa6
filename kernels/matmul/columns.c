// One row of a against WIDTH vectors of b's columns, for a group. Its threads take the rows of b in
// turn, with DEPTH loads in flight each, and add their sums in a tree.
#include "../prelude/vectors.h"
#include "form.h"

#define SLICES to_uint(LOCAL_SIZE / WIDTH)
#define ROUND (SLICES * to_uint(DEPTH))
// Behind a branch a load would wait for those before it, so the last row is read again.
#define FETCH(first) \
    EACH(turn, DEPTH) { \
        uint term = min((first) + turn * SLICES, k - 1u); \
        READ(B_TYPE, b, (matrix * k + term) * vectors + vector, words[turn]) \
        factors[turn] = GET(A_TYPE, a, a_row * k + term); \
    }
#define PARTS SHARED float parts[LANE_COUNT][LOCAL_SIZE];
#ifdef VULKAN
PARTS
#endif

KERNEL(matmul_columns, TENSORS, SIZES) {
#ifndef VULKAN
    PARTS
#endif
    uint vectors = n / LANES, sharers = group * m, groups_across = (vectors + to_uint(WIDTH) - 1u) / to_uint(WIDTH);
    uint place = to_uint(GROUP_ID), slice = LOCAL_ID / to_uint(WIDTH);
    uint vector = place / sharers % groups_across * to_uint(WIDTH) + LOCAL_ID % to_uint(WIDTH);
    Index matrix = place / sharers / groups_across, a_row = matrix * sharers + place % sharers;
    uint terms = a_row < to_index(batch) * m && vector < vectors ? k : 0u;

    float sums[LANE_COUNT];
    EACH(lane, LANES) sums[lane] = 0.0f;
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    uint words[DEPTH][4];
    float factors[DEPTH];
    if (terms != 0u) FETCH(slice)
    for (uint first = slice; first < terms; first += ROUND) {
        EACH(turn, DEPTH) if (first + turn * SLICES < k)
            EACH(lane, LANES) sums[lane] += factors[turn] * LANE(B_TYPE, words[turn], lane);
        if (first + ROUND < k) FETCH(first + ROUND)
    }

    UNROLL for (uint left = SLICES / 2u; left > 0u; left /= 2u) {
        if (slice >= left && slice < 2u * left) EACH(lane, LANES) parts[lane][LOCAL_ID] = sums[lane];
        BARRIER();
        if (slice < left) EACH(lane, LANES) sums[lane] += parts[lane][LOCAL_ID + left * to_uint(WIDTH)];
    }
    if (slice == 0u && terms != 0u) EACH(lane, LANES) FINISH(a_row, vector * LANES + lane, sums[lane]);
}
