// A work group reads its row in rounds of DEPTH vectors a thread. Those at one place in all the rounds
// are a cell, of which a thread keeps only the best value. The group is SLOTS teams, and the k-th best of
// their winners is a bar that at least k elements pass, and usually few more. The cells that hold those
// are read again, and they go to a list, where a team ranks each by counting the ones ahead of it.
//
// With SPLIT a group takes one of a row's `parts`, and leaves its k best in an order that keeps their
// ties. A second launch takes those as its row, and finds what `columns` they came from.
#include "../argmax/lanes.h"

// Teams only add up counts, in `index`, and find the best key.
#define TEAM_SLOTS 3
#define MERGED(a, b, slot) part_of(max(a.key, b.key), a.index + b.index)
#include "order.h"

#define LOCAL to_uint(LOCAL_SIZE)
#define ROUND (LOCAL * to_uint(DEPTH))
#define SLOTS to_uint(LOCAL_SIZE / TEAM)
#define SLOT (LOCAL_ID / to_uint(TEAM))
#define ROOM (4u * SLOTS)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY \
    SHARED Part list[ROOM]; SHARED Part bar; SHARED uint passing[ROOM]; SHARED uint passers; SHARED uint listed;
#ifdef VULKAN
MEMORY
#endif

// The part's rank among the list's first `count`, and their best key. Every thread must call it.
#define RANK(standing, part, count, slot) \
    Part standing = part_of(NO_KEY, 0u); \
    for (uint other = MEMBER; other < count; other += to_uint(TEAM)) \
        standing = MERGED(standing, part_of(list[other].key, is_ahead(list[other], part) ? 1u : 0u), slot); \
    standing = TEAM_MERGE(standing, slot);

#define OFFER(part) if (!is_ahead(least, part)) { \
    entry = COUNT_UP(listed); \
    if (entry < ROOM) list[entry] = part; \
}

#define MAY_PASS(value, key) (!((value) < value_of(key)))

// One bit for each lane that may be at the bar. Few are, so only those get a key.
FUNCTION uint lanes_near(Words4 words, int key) {
    Lanes lanes = unpack(words);
    uint near = 0u;
    EACH(lane, LANES) near |= MAY_PASS(SIGNED(lanes.at[lane]), key) ? 1u << lane : 0u;
    return near;
}

FUNCTION uint highest_bit(uint bits) { return (as_uint(to_float(bits)) >> 23) - 127u; }

#define EACH_BIT(bit, bits) \
    for (uint bit##s_left = (bits), bit = highest_bit(bit##s_left); bit##s_left != 0u; \
         bit##s_left -= 1u << bit, bit = highest_bit(bit##s_left))

FUNCTION float lane_of(Words4 words, uint lane) {
    uint bit = lane * 128u / LANES;
    uint low = (bit & 32u) != 0u ? words.y : words.x, high = (bit & 32u) != 0u ? words.w : words.z;
    return DECODE(X_TYPE, (bit >= 64u ? high : low) >> bit % 32u, 0u);
}

#ifdef SPLIT
#define GIVEN_AT(rank) (WINS_TIE(1, 0) ? k - 1u - (rank) : (rank))
#else
#define GIVEN_AT(rank) (rank)
#endif
#ifdef JOIN
#define COLUMN_OF(index) LOAD4(columns, row.start + (index))
#else
#define COLUMN_OF(index) (begin + (index))
#endif

KERNEL(topk_bar, INPUT(0, x, X_TYPE) INPUT(1, columns, i32) OUTPUT(2, values, VALUE_TYPE) OUTPUT(3, indices, i32),
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, k) AND VALUE(uint, parts) AND VALUE(uint, span)) {
    TEAM_MEMORY
#ifndef VULKAN
    MEMORY
#endif
    if (GROUP_ID >= rows * parts) return;
#ifdef SPLIT
    uint piece = to_uint(GROUP_ID) % parts, begin = piece * span;
    Row row = cut_row(GROUP_ID / parts * cols + begin, piece + 1u < parts ? span : cols - begin);
#else
    uint begin = 0u;
    Row row = cut_row(GROUP_ID * cols, cols);
#endif
    Part edge = part_of(NO_KEY, 0u);
    if (row.edges != 0u) edge = ELEMENT(row.start, edge_column(row, min(LOCAL_ID, row.edges - 1u)));

    // A vector that is past the end gives way to one of the thread's own, and needs no branch.
#define VECTOR(cell) (own + (cell) * LOCAL < vectors ? own + (cell) * LOCAL : own)
#define FETCH_ROUND if (own < vectors) EACH(cell, DEPTH) loaded[cell] = LOAD16(x, row.first + VECTOR(cell));
    uint vectors = to_uint(row.vectors), own = LOCAL_ID;
    float most[DEPTH], sizes = 0.0f;
    EACH(cell, DEPTH) most[cell] = -F32_INF;
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    Words4 loaded[DEPTH];
    FETCH_ROUND
    ROLLED while (own < vectors) {
        EACH(cell, DEPTH) {
            Lanes lanes = unpack(loaded[cell]);
            float size = fabs(lanes.at[0]);
            EACH(lane, LANES) most[cell] = stronger(most[cell], SIGNED(lanes.at[lane]));
            EACH(lane, LANES - 1u) size += fabs(lanes.at[lane + 1u]);
            sizes += size;
        }
        own += ROUND;
        FETCH_ROUND
    }

    // A sum finds a NaN for a third of what comparisons cost. A best of -inf may be that of no element.
    bool has_nan = PROPAGATES && isnan(sizes);
    float best = most[0];
    EACH(cell, DEPTH - 1) best = fmax(best, most[cell + 1u]);
    int key = has_nan ? NAN_KEY : best == -F32_INF ? SKIPPED_KEY : key_of(best, ORDER);
    Part winner = part_of(TEAM_MERGE(part_of(key, 0u), 0u).key, SLOT);
    if (MEMBER == 0u) list[SLOT] = winner;
    if (LOCAL_ID == 0u) passers = 0u, listed = 0u;
    BARRIER();
    RANK(among_winners, winner, SLOTS, 1u)
    // The bar loses every tie. One comparison, since PoCL miscompiles a branch on MEMBER behind a merge.
    if (among_winners.index + MEMBER * SLOTS == k - 1u) bar = part_of(winner.key, WINS_TIE(1, 0) ? 0u : 0xFFFFFFFFu);
    BARRIER();

    uint cells = 0u;
    EACH(cell, DEPTH)
        if (LOCAL_ID + cell * LOCAL < vectors && (has_nan || MAY_PASS(most[cell], bar.key))) cells |= 1u << cell;
    EACH_BIT(cell, cells) {
        uint passer = COUNT_UP(passers);
        if (passer < ROOM) passing[passer] = LOCAL_ID + cell * LOCAL;
    }
    uint found, rounds = (vectors + ROUND - 1u) / ROUND;
    do {
        BARRIER();
        Part least = bar;
        uint entry = 0u, across = passers <= ROOM ? passers : ROUND;
        if (LOCAL_ID < row.edges) OFFER(edge)
        // The group rereads those cells, or all if they are many. The rounds that win a tie come first.
        for (uint job = LOCAL_ID; job < across * rounds && entry < ROOM; job += LOCAL) {
            uint turn = job / across, cell = job - turn * across;
            if (passers <= ROOM) cell = passing[cell];
            uint vector = (WINS_TIE(1, 0) ? rounds - 1u - turn : turn) * ROUND + cell;
            Words4 words = LOAD16(x, row.first + min(vector, vectors - 1u));
            EACH_BIT(lane, vector < vectors ? lanes_near(words, least.key) : 0u) {
                Part next = part_of(key_of(SIGNED(lane_of(words, lane)), ORDER), row.head + vector * LANES + lane);
                OFFER(next)
            }
        }
        BARRIER();

        // Where the list has overflowed, its k-th best is a higher bar to try again with.
        found = listed;
        uint count = min(found, ROOM);
        for (uint done = 0u; done < count; done += SLOTS) {
            Part part = list[min(done + SLOT, count - 1u)];
            uint others = done + SLOT < count ? count : 0u;
            RANK(standing, part, others, 2u)
            uint rank = MEMBER == 0u && others != 0u ? standing.index : k;
            if (found > ROOM && rank == k - 1u) bar = part;
            if (found <= ROOM && rank < k)
                GIVE(GROUP_ID * k + GIVEN_AT(rank), row.start, part,
                     place_given(COLUMN_OF(part.index), rank, standing.key))
            BARRIER();
        }
        if (LOCAL_ID == 0u) listed = 0u;
    } while (found > ROOM);
}
