// For a narrow row, such as a router's experts. A team holds the row's keys in registers, HELD to a
// thread, and takes out the best one k times. The group then writes its rows' results side by side.
#include "../prelude/vectors.h"
#define TEAM_SLOTS 2
#ifdef PACKED
#define MERGED(a, b, slot) part_of(0, min(a.index, b.index))
#endif
#include "order.h"

#define ROWS to_uint(LOCAL_SIZE / TEAM)
#define COLUMN(turn) ((MEMBER + (turn) / LANES * to_uint(TEAM)) * LANES + (turn) % LANES)

// A 16-bit value's key has bits to spare, so it is PACKED with its column, and no two are equal.
#define SPARE 1023
#define TIE_BITS(column) (WINS_TIE(1, 0) ? (column) : to_uint(SPARE) - (column))

FUNCTION Part unpacked(int both) {
    int key = both & ~SPARE;
    return part_of(key == (NAN_KEY & ~SPARE) ? NAN_KEY : key, TIE_BITS(to_uint(both & SPARE)));
}

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY SHARED Part results[ROWS * MOST];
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
        READ(X_TYPE, x, row * (cols / LANES) + min(COLUMN(vector * LANES), cols - 1u) / LANES, words[vector])
    int keys[HELD], best_key = NO_KEY;
    EACH(turn, HELD) {
        int key = key_of(SIGNED(LANE(X_TYPE, words[turn / LANES], turn % LANES)), ORDER);
#ifdef PACKED
        key = (key & ~SPARE) | to_int(TIE_BITS(COLUMN(turn)));
#endif
        keys[turn] = COLUMN(turn / LANES * LANES) < cols ? key : NO_KEY;
    }

    uint ceiling = 0x7FFFFFFFu;
    for (uint rank = 0u; rank < k; rank++) {
#ifdef PACKED
        // The keys that are taken lie above the ceiling, so their gaps wrap around.
        uint gap = 0xFFFFFFFFu;
        EACH(turn, HELD) gap = min(gap, ceiling - to_uint(keys[turn]));
        gap = TEAM_MERGE(part_of(0, gap), rank % 2u).index;
        Part best = unpacked(to_int(ceiling - gap));
        ceiling -= gap + 1u;
#else
        Part best = part_of(keys[0], COLUMN(0u));
        EACH(turn, HELD) if (TAKES_OVER(keys[turn], best.key)) best = part_of(keys[turn], COLUMN(turn));
        best = TEAM_MERGE(best, rank % 2u);
        EACH(turn, HELD) if (COLUMN(turn) == best.index) keys[turn] = NO_KEY;
#endif
        best_key = max(best_key, best.key);
        if (MEMBER == 0u)
            results[LOCAL_ID / to_uint(TEAM) * k + rank] = part_of(best.key, place_given(best.index, rank, best_key));
    }
    BARRIER();
    uint count = first < rows ? min(rows - to_uint(first), ROWS) * k : 0u;
    for (uint place = LOCAL_ID; place < count; place += to_uint(LOCAL_SIZE)) {
        Part result = results[place];
        GIVE(first * k + place, (first + place / k) * cols, result, result.index)
    }
}
