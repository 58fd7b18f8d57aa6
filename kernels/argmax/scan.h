// A search one element at a time. It visits the winner of a tie last, so that a step is one comparison,
// which a skipped NaN fails, and which even -inf passes the first time.
#ifdef GATHERED
#define TEAM_SLOTS 2
#else
#define TEAM_SLOTS 1
#endif
#include "best.h"

#define NOWHERE 0xFFFFFFFFu
#define ALONG(turn) (WINS_TIE(1, 0) ? (turn) : dim - 1u - (turn))

STRUCT(Scan, float best; uint turn;)

FUNCTION Scan new_scan() {
    Scan scan;
    scan.best = -F32_INF, scan.turn = NOWHERE;
    return scan;
}

FUNCTION bool leads(float value, Scan scan, uint order) { return value >= scan.best || (PROPAGATES && isnan(value)); }

FUNCTION Scan scanned(Scan scan, float value, uint turn, uint order) {
    if (leads(SIGNED(value), scan, order)) scan.best = SIGNED(value), scan.turn = turn;
    return scan;
}

FUNCTION Part part_found(Scan scan, uint dim, uint order) {
    Part part = part_of(key_of(scan.best, order), ALONG(scan.turn));
    if (scan.turn == NOWHERE) part.key = NO_KEY, part.index = 0u;
    return part;
}
