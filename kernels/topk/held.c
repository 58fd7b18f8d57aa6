// For a narrow row, such as a router's experts. A team holds the row's keys in registers, HELD to a
// thread, and takes out the best one k times. The group then writes its rows' results side by side.
#include "../prelude/vectors.h"
#define TEAM_SLOTS 2
#ifdef PACKED
#define MERGED(a, b, slot) part_of(0, min(a.index, b.index))
#endif
#include "order.h"

#define ROWS to_uint(LOCAL_SIZE / TEAM)
// Past the end the row's last vector is held again, with its own columns, so it is taken out twice at once.
#define VECTOR(held) min(MEMBER + (held) * to_uint(TEAM), cols / LANES - 1u)
#define COLUMN(turn) (VECTOR((turn) / LANES) * LANES + (turn) % LANES)

#ifdef PACKED
#include "packed.h"
#define Result int
#else
#define Result Part
#define unpacked(part) part
#endif

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY SHARED Result results[ROWS * MOST];
#ifdef VULKAN
MEMORY
#endif

KERNEL(topk_held, INPUT(0, x, X_TYPE) OUTPUT(1, values, VALUE_TYPE) OUTPUT(2, indices, i32),
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, k)) {
    TEAM_MEMORY
#ifndef VULKAN
    MEMORY
#endif
    Index first = GROUP_ID * ROWS, row = min(TEAM_ID, to_index(rows - 1u));
    uint words[HELD / LANE_COUNT][WORDS(X_TYPE)];
    EACH(vector, HELD / LANE_COUNT)
        READ(X_TYPE, x, row * (cols / LANES) + VECTOR(vector), words[vector])
    int keys[HELD];
#ifdef PACKED
    EACH(turn, HELD) keys[turn] = packed(words[turn / LANES][turn % LANES / 2u], turn % LANES % 2u, COLUMN(turn));
#else
    EACH(turn, HELD) keys[turn] = key_of(SIGNED(LANE(X_TYPE, words[turn / LANES], turn % LANES)), ORDER);
#endif

    uint ceiling = 0x7FFFFFFFu;
    ROLLED for (uint rank = 0u; rank < k; rank++) {
#ifdef PACKED
        // The keys that are taken lie above the ceiling, so their gaps wrap around.
        uint gap = 0xFFFFFFFFu;
        EACH(turn, HELD) gap = min(gap, ceiling - to_uint(keys[turn]));
        gap = TEAM_MERGE(part_of(0, gap), rank % 2u).index;
        int best = to_int(ceiling - gap);
        ceiling -= gap + 1u;
#else
        Part best = part_of(keys[0], COLUMN(0u));
        EACH(turn, HELD) if (TAKES_OVER(keys[turn], best.key)) best = part_of(keys[turn], COLUMN(turn));
        best = TEAM_MERGE(best, rank % 2u);
        EACH(turn, HELD) if (COLUMN(turn) == best.index) keys[turn] = NO_KEY;
#endif
        if (MEMBER == 0u) results[LOCAL_ID / to_uint(TEAM) * k + rank] = best;
    }
    BARRIER();
    uint count = first < rows ? min(rows - to_uint(first), ROWS) * k : 0u;
    ROLLED for (uint place = LOCAL_ID; place < count; place += to_uint(LOCAL_SIZE)) {
        Part result = unpacked(results[place]);
        GIVE(first * k + place, (first + place / k) * cols, result,
             place_given(result.index, place % k, unpacked(results[place - place % k]).key))
    }
}
