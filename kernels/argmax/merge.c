// A team picks the best of the parts that rows.c left for one row.
#include "../prelude/portable.h"
#define TEAM_SLOTS 1
#include "best.h"

KERNEL(argmax_merge, INPUT(0, found, i32) OUTPUT(1, y, i32), VALUE(uint, rows) AND VALUE(uint, parts)) {
    TEAM_MEMORY
    Part best = part_of(NO_KEY, 0u);
    for (uint part = MEMBER; TEAM_ID < rows && part < parts; part += to_uint(TEAM)) {
        Words2 other = LOAD8(found, TEAM_ID * parts + part);
        best = merged(best, part_of(to_int(other.x), other.y));
    }
    best = TEAM_MERGE(best, 0u);
    if (MEMBER == 0u && TEAM_ID < rows) STORE4(y, TEAM_ID, answer(best));
}
