// argmax's order of elements, and the writing of one result.
#include "../argmax/best.h"

#define ELEMENT(start, column) part_of(key_of(SIGNED(GET(X_TYPE, x, (start) + (column))), ORDER), to_uint(column))

// A row of nothing but skipped NaNs gives its first places, even where the last of equals wins.
FUNCTION uint place_given(uint index, uint rank, int best_key) {
#if defined(LAST) && !defined(SPLIT)
    if (best_key == SKIPPED_KEY) return rank;
#endif
    return index;
}

// A key tells the value, except for the sign of a zero and the bits of a NaN.
#define GIVE(place, start, part, column) { \
    float value = SIGNED(value_of(part.key)); \
    if (part.key == 0 || part.key == NAN_KEY) value = GET(X_TYPE, x, (start) + part.index); \
    PUT(VALUE_TYPE, values, place, value); \
    STORE4(indices, place, column); \
}
