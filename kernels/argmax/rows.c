// A team searches one contiguous row, DEPTH vectors a thread at a time. A thread remembers only its
// best vector, and finds the lane at the end, so an element costs little more than one max.
// With SPLIT a team takes `span` vectors of a row, and merge.c picks among the parts,
// unless they are GATHERED in the same launch.
#include "lanes.h"
#ifdef GATHERED
#define TEAM_SLOTS 2
#include "best.h"
#include "gather.h"
#else
#define TEAM_SLOTS 1
#include "best.h"
#endif

FUNCTION uint lane_with(int key, Lanes values, uint order) {
    uint found = 0u;
    // The lane that wins a tie is visited last.
    EACH(turn, LANES) {
        uint lane = WINS_TIE(1, 0) ? turn : LANES - 1u - turn;
        float value = SIGNED(values.at[lane]);
        if (key == NAN_KEY ? isnan(value) : value == value_of(key)) found = lane;
    }
    return found;
}

KERNEL(argmax_rows, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, rows) AND VALUE(uint, dim) AND VALUE(uint, parts) AND VALUE(uint, span) AND VALUE(uint, order)) {
    TEAM_MEMORY
#ifdef SPLIT
    Index index = TEAM_ID / parts;
    uint begin = to_uint(TEAM_ID % parts) * span;
#else
    Index index = TEAM_ID;
    uint begin = 0u;
#endif
    Row row = cut_row(index * dim, to_index(index < rows ? dim : 0u));
    uint end = min(begin + span, to_uint(row.vectors));

    Part best = part_of(NO_KEY, 0u);
    Words4 kept = NO_WORDS;
    for (uint own = begin + MEMBER; own < end; own += to_uint(TEAM * DEPTH)) {
        // Past the end the last vector is read again, which changes nothing and needs no branch.
#define VECTOR(k) min(own + (k) * to_uint(TEAM), end - 1u)
        Words4 loaded[DEPTH];
        EACH(k, DEPTH) loaded[k] = LOAD16(x, row.first + VECTOR(k));
        EACH(k, DEPTH) {
            int key = key_of_best(unpack(loaded[k]), order);
            if (TAKES_OVER(key, best.key)) best = part_of(key, VECTOR(k)), kept = loaded[k];
        }
    }
    best.index = row.head + best.index * LANES + lane_with(best.key, unpack(kept), order);
    for (uint edge = MEMBER; begin == 0u && edge < row.edges; edge += to_uint(TEAM)) {
        Index column = edge_column(row, edge);
        best = merged(best, part_of(key_of(SIGNED(GET(X_TYPE, x, row.start + column)), order), to_uint(column)));
    }

    best = TEAM_MERGE(best, 0u);
#ifdef GATHERED
    if (TEAM_ID % parts != parts - 1u) {
        if (MEMBER == 0u) leave_part(TEAM_ID, best);
        return;
    }
    for (uint other = MEMBER; other < parts - 1u; other += to_uint(TEAM))
        best = merged(best, take_part(index * parts + other));
    best = TEAM_MERGE(best, 1u);
#endif
    if (MEMBER == 0u && index < rows) WRITE_BEST(index, parts, TEAM_ID % parts, best);
}
