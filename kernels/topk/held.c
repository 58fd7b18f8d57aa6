// For a narrow row, such as a router's experts. A team holds the row's keys in registers, HELD to a
// thread, and takes out the best one k times.
#include "../prelude/portable.h"
#define TEAM_SLOTS 2
#include "order.h"

#define COLUMN(turn) (MEMBER + (turn) * to_uint(TEAM))

KERNEL(topk_held, INPUT(0, x, X_TYPE) OUTPUT(1, values, VALUE_TYPE) OUTPUT(2, indices, i32),
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, k)) {
    TEAM_MEMORY
    Index row = min(TEAM_ID, to_index(rows - 1u));
    int keys[HELD], best_key = NO_KEY;
    EACH(turn, HELD) {
        int key = ELEMENT(row * cols, min(COLUMN(turn), cols - 1u)).key;
        keys[turn] = COLUMN(turn) < cols ? key : NO_KEY;
    }
    for (uint rank = 0u; rank < k; rank++) {
        Part best = part_of(keys[0], COLUMN(0u));
        EACH(turn, HELD) if (TAKES_OVER(keys[turn], best.key)) best = part_of(keys[turn], COLUMN(turn));
        best = TEAM_MERGE(best, rank % 2u);
        EACH(turn, HELD) if (COLUMN(turn) == best.index) keys[turn] = NO_KEY;
        best_key = max(best_key, best.key);
        if (MEMBER == 0u && TEAM_ID < rows)
            GIVE(row * k + rank, row * cols, best, place_given(best.index, rank, best_key))
    }
}
