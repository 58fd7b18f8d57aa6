// A team searches its row k times, each time for the best element behind the one before.
#include "../prelude/portable.h"
#define TEAM_SLOTS 2
#include "order.h"

KERNEL(topk_rounds, INPUT(0, x, X_TYPE) OUTPUT(1, values, VALUE_TYPE) OUTPUT(2, indices, i32),
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, k)) {
    TEAM_MEMORY
    Index row = TEAM_ID;
    Part before = part_of(NO_KEY, 0u);
    int best_key = NO_KEY;
    for (uint rank = 0u; rank < k; rank++) {
        Part best = part_of(NO_KEY, 0u);
        for (uint column = MEMBER; row < rows && column < cols; column += to_uint(TEAM)) {
            Part next = ELEMENT(row * cols, column);
            if (rank == 0u || is_ahead(before, next)) best = merged(best, next);
        }
        before = TEAM_MERGE(best, rank % 2u);
        best_key = max(best_key, before.key);
        if (MEMBER == 0u && row < rows)
            GIVE(row * k + rank, row * cols, before, place_given(before.index, rank, best_key))
    }
}
