// A work group reads its row once, and each thread keeps its best vector. The group is SLOTS teams, and
// the k-th best of their winners is a bar that at least k elements pass, and usually few more. Those go
// to a list, where a team ranks each by counting the ones ahead of it.
//
// With SPLIT a group takes one of a row's `parts`, and leaves its k best in an order that keeps their
// ties. A second launch takes those as its row, and finds what `columns` they came from.
#include "../argmax/lanes.h"

// After the winners' merge, teams only add up counts, in `index`, and find the best key.
#define TEAM_SLOTS 3
#define MERGED(a, b, slot) ((slot) == 0u ? merged(a, b) : part_of(max(a.key, b.key), a.index + b.index))
#include "order.h"

#define LOCAL to_uint(LOCAL_SIZE)
#define SLOTS to_uint(LOCAL_SIZE / TEAM)
#define SLOT (LOCAL_ID / to_uint(TEAM))
#define ROOM (4u * SLOTS)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY \
    SHARED Part list[ROOM]; SHARED Part bar; SHARED uint crowded[LOCAL_SIZE]; SHARED uint crowd; SHARED uint listed;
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
    uint entry = COUNT_UP(listed); \
    if (entry < ROOM) list[entry] = part; \
}

// One bit for each lane that may be at the bar. Few are, so only those get a key.
FUNCTION uint lanes_near(Words4 words, int key) {
    Lanes lanes = unpack(words);
    uint near = 0u;
    EACH(lane, LANES) near |= SIGNED(lanes.at[lane]) < value_of(max(key, NO_KEY + 1)) ? 0u : 1u << lane;
    return near;
}

FUNCTION uint highest_bit(uint bits) { return (as_uint(to_float(bits)) >> 23) - 127u; }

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
    uint part = to_uint(GROUP_ID) % parts, begin = part * span;
    Row row = cut_row(GROUP_ID / parts * cols + begin, part + 1u < parts ? span : cols - begin);
#else
    uint begin = 0u;
    Row row = cut_row(GROUP_ID * cols, cols);
#endif
    Part edge = part_of(NO_KEY, 0u);
    if (row.edges != 0u) edge = ELEMENT(row.start, edge_column(row, min(LOCAL_ID, row.edges - 1u)));

    uint vectors = to_uint(row.vectors), best_vector = 0u;
    int first_key = NO_KEY, second_key = NO_KEY;
    Words4 kept = NO_WORDS;
    for (uint own = LOCAL_ID; own < vectors; own += LOCAL * to_uint(DEPTH)) {
        Words4 loaded[DEPTH];
        EACH(d, DEPTH) loaded[d] = LOAD16(x, row.first + min(own + d * LOCAL, vectors - 1u));
        EACH(d, DEPTH) {
            int key = key_of_best(unpack(loaded[d]), ORDER);
            key = own + d * LOCAL < vectors ? key : NO_KEY;
            second_key = max(second_key, min(key, first_key));
            if (TAKES_OVER(key, first_key)) first_key = key, best_vector = own + d * LOCAL, kept = loaded[d];
        }
    }
    // A vector stands at the lane that loses a tie, so its best element is not behind that.
    Part best = part_of(first_key, row.head + best_vector * LANES + (WINS_TIE(1, 0) ? 0u : LANES - 1u));
    Part winner = TEAM_MERGE(best, 0u);
    if (MEMBER == 0u) list[SLOT] = winner;
    if (LOCAL_ID == 0u) bar = part_of(NO_KEY, 0u), crowd = 0u, listed = 0u;
    BARRIER();
    RANK(among_winners, winner, SLOTS, 1u)
    if (MEMBER == 0u && winner.key != NO_KEY && among_winners.index == k - 1u) bar = winner;
    BARRIER();

    // A thread with two vectors at the bar has kept only one, so the group rereads all of that thread's.
    bool passes = first_key != NO_KEY && !is_ahead(bar, best), is_crowded = second_key >= bar.key;
    if (passes && is_crowded) crowded[COUNT_UP(crowd)] = LOCAL_ID;
    uint found;
    do {
        BARRIER();
        Part least = bar;
        if (LOCAL_ID < row.edges) OFFER(edge)
        uint jobs = LOCAL + crowd * ((vectors + LOCAL - 1u) / LOCAL);
        for (uint job = LOCAL_ID + (passes && !is_crowded ? 0u : LOCAL); job < jobs; job += LOCAL) {
            uint vector = best_vector;
            Words4 words = kept;
            if (job >= LOCAL) {
                vector = crowded[(job - LOCAL) % crowd] + (job - LOCAL) / crowd * LOCAL;
                words = LOAD16(x, row.first + min(vector, vectors - 1u));
            }
            for (uint near = vector < vectors ? lanes_near(words, least.key) : 0u; near != 0u;) {
                uint lane = highest_bit(near);
                Part next = part_of(key_of(SIGNED(lane_of(words, lane)), ORDER), row.head + vector * LANES + lane);
                OFFER(next)
                near -= 1u << lane;
            }
        }
        BARRIER();

        // Where the list has overflowed, its k-th best is a higher bar to try again with.
        found = listed;
        uint count = min(found, ROOM);
        for (uint done = 0u; done < count; done += SLOTS) {
            Part own = list[min(done + SLOT, count - 1u)];
            uint others = done + SLOT < count ? count : 0u;
            RANK(standing, own, others, 2u)
            uint rank = MEMBER == 0u && others != 0u ? standing.index : k;
            if (found > ROOM && rank == k - 1u) bar = own;
            if (found <= ROOM && rank < k)
                GIVE(GROUP_ID * k + GIVEN_AT(rank), row.start, own,
                     place_given(COLUMN_OF(own.index), rank, standing.key))
            BARRIER();
        }
        if (LOCAL_ID == 0u) listed = 0u;
    } while (found > ROOM);
}
