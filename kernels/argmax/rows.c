// A team searches one contiguous row, DEPTH vectors a thread at a time. A thread remembers only its
// best vector, and finds the lane at the end, so a word costs little more than one max.
// With SPLIT a team takes `span` vectors of a row, and merge.c picks among the parts,
// unless they are GATHERED in the same launch.
#include "../prelude/vectors.h"
#include "lanes.h"
#include "scan.h"
#include "peak.h"
#include "../prelude/gather.h"

// No element has this key, and no index has every bit set. So neither word of a part is handed in as 0.
#define UNUSED_KEY to_uint(SKIPPED_KEY + 1)

FUNCTION uint lane_with(float best, Lanes values, uint order) {
    uint found = 0u;
    EACH(turn, LANES) {
        uint lane = WINS_TIE(1, 0) ? turn : LANES - 1u - turn;
        float value = SIGNED(values.at[lane]);
        if (value == best || (PROPAGATES && isnan(value))) found = lane;
    }
    return found;
}

FUNCTION Part part_at(Scan scan, uint column, uint order) {
    return scan.turn == NOWHERE ? part_of(NO_KEY, 0u) : part_of(key_of(scan.best, order), column);
}

KERNEL(argmax_rows, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32) SLOTS_TO_GATHER(2),
       VALUE(uint, rows) AND VALUE(uint, dim) AND VALUE(uint, parts) AND VALUE(uint, span) AND VALUE(uint, order)) {
    TEAM_MEMORY
#ifdef SPLIT
    Index index = TEAM_ID / parts;
    uint begin = to_uint(TEAM_ID % parts) * span;
#else
    Index index = TEAM_ID;
    uint begin = 0u;
#endif
    Row row = cut_row(min(index, to_index(rows - 1u)) * dim, dim);
    uint end = min(begin + span, row.vectors);

    // Past the end the last vector is read again, which changes nothing and needs no branch.
#define TURN(k) min(own + (k) * to_uint(TEAM), end - 1u)
#define VECTOR(turn) (WINS_TIE(1, 0) ? (turn) : begin + end - 1u - (turn))
#define FETCH_ROUND if (own < end) EACH(k, DEPTH) loaded[k] = LOAD16(x, row.first + VECTOR(TURN(k)));
    uint own = begin + MEMBER;
    Words4 loaded[DEPTH], kept = NO_WORDS;
    FETCH_ROUND
#ifdef GATHERED
    // Its slot comes to the cache while the part does.
    if (MEMBER == 0u) HAND_IN(2u * TEAM_ID, 0u);
#endif
    uint edges[EDGE_COUNT(TEAM)];
    FETCH_EDGES(edges, MEMBER, TEAM)
    Scan scan = new_scan();
    ROLLED while (own < end) {
        EACH(k, DEPTH) {
            float value = height(peak_of(loaded[k], order), order);
            if (leads(value, scan, order)) scan.best = value, scan.turn = TURN(k), kept = loaded[k];
        }
        own += to_uint(TEAM * DEPTH);
#ifdef ONCE
        break;
#endif
        FETCH_ROUND
    }
    Part best = part_at(scan, row.head + VECTOR(scan.turn) * LANES + lane_with(scan.best, unpack(kept), order), order);
#ifndef ALIGNED
    scan = new_scan();
    EACH_EDGE(TEAM) scan = scanned(scan, DECODE(X_TYPE, edges[edge], 0u), EDGE_COLUMN(MEMBER, TEAM), order);
    best = merged(best, part_at(scan, scan.turn, order));
#endif

    best = TEAM_MERGE(best, 0u);
#ifdef GATHERED
    if (TEAM_ID % parts != parts - 1u) {
        if (MEMBER < 2u) HAND_IN(2u * TEAM_ID + MEMBER, MEMBER == 0u ? to_uint(best.key) ^ UNUSED_KEY : ~best.index);
        return;
    }
    for (uint other = MEMBER; other < parts - 1u; other += to_uint(TEAM)) {
        uint taken[2];
        TAKE(2u * (index * parts + other), 1u, 2, taken)
        best = merged(best, part_of(to_int(taken[0] ^ UNUSED_KEY), ~taken[1]));
    }
    best = TEAM_MERGE(best, 1u);
#endif
    if (MEMBER == 0u && index < rows) WRITE_BEST(index, parts, TEAM_ID % parts, best);
}
