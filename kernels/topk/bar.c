// A work group reads its row once, and each thread remembers its best vector. Those give a bar that
// at least k elements pass, and usually few more. Only the vectors that may hold such elements are
// read again. The elements go to a list, where each finds its rank by counting those ahead of it.
#include "../prelude/lanes.h"
#include "order.h"

#define LOCAL to_uint(LOCAL_SIZE)
#define ROOM to_uint(4 * SLOTS)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY \
    SHARED Part bests[LOCAL_SIZE]; SHARED Part list[4 * SLOTS]; SHARED Part bar; \
    SHARED uint crowded[LOCAL_SIZE]; SHARED uint crowd; SHARED uint listed;
#ifdef VULKAN
MEMORY
#endif

#define COUNT_AHEAD(rank, best_key, part, count) \
    for (uint other = 0u; other < count; other++) { \
        rank += is_ahead(list[other], part) ? 1u : 0u; \
        best_key = max(best_key, list[other].key); \
    }

#define OFFER(part) if (!is_ahead(least, part)) { \
    uint slot = COUNT_UP(listed); \
    if (slot < ROOM) list[slot] = part; \
}

FUNCTION int key_of_best(Lanes lanes) {
    float best = SIGNED(lanes.at[0]);
    EACH(lane, LANES - 1u) best = stronger(best, SIGNED(lanes.at[lane + 1u]));
    return key_of(best);
}

KERNEL(topk_bar, INPUT(0, x, X_TYPE) OUTPUT(1, values, VALUE_TYPE) OUTPUT(2, indices, i32),
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, k)) {
#ifndef VULKAN
    MEMORY
#endif
    if (GROUP_ID >= rows) return;
    Row row = cut_row(GROUP_ID * cols, cols);
    uint vectors = to_uint(row.vectors), best_vector = 0u;
    int first_key = NO_KEY, second_key = NO_KEY;
    for (uint own = LOCAL_ID; own < vectors; own += LOCAL * to_uint(DEPTH)) {
        Words4 loaded[DEPTH];
        EACH(d, DEPTH) loaded[d] = LOAD16(x, row.first + min(own + d * LOCAL, vectors - 1u));
        EACH(d, DEPTH) {
            int key = key_of_best(unpack(loaded[d]));
            key = own + d * LOCAL < vectors ? key : NO_KEY;
            second_key = max(second_key, min(key, first_key));
            if (TAKES_OVER(key, first_key)) first_key = key, best_vector = own + d * LOCAL;
        }
    }
    // A vector stands at the lane that loses a tie, so its best element is not behind that.
    Part best = part_of(first_key, row.head + best_vector * LANES + (WINS_TIE(1, 0) ? 0u : LANES - 1u));
    bests[LOCAL_ID] = best;
    if (LOCAL_ID == 0u) bar = part_of(NO_KEY, 0u), crowd = 0u, listed = 0u;
    BARRIER();

    // The bar is the k-th best of SLOTS winners, which are fewer to rank than all threads' are.
    Part winner = best;
    if (LOCAL_ID < to_uint(SLOTS)) {
        EACH(turn, LOCAL_SIZE / SLOTS) winner = merged(winner, bests[LOCAL_ID + turn * to_uint(SLOTS)]);
        list[LOCAL_ID] = winner;
    }
    BARRIER();
    if (LOCAL_ID < to_uint(SLOTS) && winner.key != NO_KEY) {
        uint rank = 0u;
        int unused = NO_KEY;
        COUNT_AHEAD(rank, unused, winner, to_uint(SLOTS))
        if (rank == k - 1u) bar = winner;
    }
    BARRIER();

    // A thread with two vectors at the bar does not know the second, so the group rereads them all.
    bool passes = first_key != NO_KEY && !is_ahead(bar, best), is_crowded = second_key >= bar.key;
    if (passes && is_crowded) crowded[COUNT_UP(crowd)] = LOCAL_ID;
    uint found;
    do {
        BARRIER();
        Part least = bar;
        uint threads = crowd, jobs = LOCAL + threads * ((vectors + LOCAL - 1u) / LOCAL);
        for (uint job = LOCAL_ID + (passes && !is_crowded ? 0u : LOCAL); job < jobs; job += LOCAL) {
            uint vector = best_vector;
            if (job >= LOCAL) vector = crowded[(job - LOCAL) % threads] + (job - LOCAL) / threads * LOCAL;
            if (vector < vectors) {
                Lanes lanes = unpack(LOAD16(x, row.first + vector));
                EACH(lane, LANES) {
                    Part next = part_of(key_of(SIGNED(lanes.at[lane])), row.head + vector * LANES + lane);
                    OFFER(next)
                }
            }
        }
        if (LOCAL_ID < row.edges) {
            Part next = ELEMENT(row.start, edge_column(row, LOCAL_ID));
            OFFER(next)
        }
        BARRIER();

        // Where the list has overflowed, its k-th best is a higher bar to try again with.
        found = listed;
        uint kept = min(found, ROOM);
        for (uint entry = LOCAL_ID; entry < kept; entry += LOCAL) {
            Part part = list[entry];
            uint rank = 0u;
            int best_key = NO_KEY;
            COUNT_AHEAD(rank, best_key, part, kept)
            if (found > ROOM && rank == k - 1u) bar = part;
            if (found <= ROOM && rank < k) GIVE(GROUP_ID, rank, part, best_key)
        }
        BARRIER();
        if (LOCAL_ID == 0u) listed = 0u;
    } while (found > ROOM);
}
