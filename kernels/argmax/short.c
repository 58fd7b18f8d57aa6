// For many very short rows. LANES rows fill DIM whole vectors, which a thread searches in its registers.
// The rows that are left over get a thread each.
#include "../prelude/vectors.h"
#include "scan.h"

#define SEARCH(answer, ELEMENT) { \
    Scan scan = new_scan(); \
    EACH(turn, DIM) scan = scanned(scan, ELEMENT(ALONG(turn)), turn, order); \
    answer = part_found(scan, dim, order).index; \
}
#define HELD(column) LANE(X_TYPE, words[(lane * dim + (column)) / LANES], (lane * dim + (column)) % LANES)
#define LEFT_OVER(column) GET(X_TYPE, x, row * dim + (column))

KERNEL(argmax_short, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32), VALUE(uint, rows) AND VALUE(uint, order)) {
    Index own = GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, row = own + rows / LANES * (LANES - 1u);
    uint dim = to_uint(DIM), words[DIM][WORDS(X_TYPE)], found[LANE_COUNT];
    if (own < rows / LANES) {
        EACH(vector, DIM) READ(X_TYPE, x, own * dim + vector, words[vector])
        EACH(lane, LANES) SEARCH(found[lane], HELD)
        WRITE(u32, y, own, found)
    } else if (row < rows) {
        SEARCH(found[0], LEFT_OVER)
        STORE4(y, row, found[0]);
    }
}
