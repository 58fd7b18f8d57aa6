// argmax's order of elements, and the writing of one result.
#define TEAM_SLOTS 2
#include "../argmax/best.h"

FUNCTION bool is_ahead(Part a, Part b) {
    return a.key > b.key || (a.key == b.key && WINS_TIE(a.index, b.index));
}

#define ELEMENT(start, column) part_of(key_of(SIGNED(GET(X_TYPE, x, (start) + (column)))), to_uint(column))

// A row of nothing but skipped NaNs gives its first places, even where the last of equals wins.
FUNCTION uint place_given(uint index, uint rank, int best_key) {
#if defined(LAST) && !defined(PROPAGATE)
    if (best_key == NAN_KEY) return rank;
#endif
    return index;
}

#define GIVE(row, rank, part, best_key) { \
    float value = GET(X_TYPE, x, (row) * cols + part.index); \
    PUT(VALUE_TYPE, values, (row) * k + (rank), value); \
    STORE4(indices, (row) * k + (rank), place_given(part.index, rank, best_key)); \
}
