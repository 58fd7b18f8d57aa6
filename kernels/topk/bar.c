// A crew of threads reads its row in rounds of DEPTH vectors each. Those at one place in all the rounds
// are a cell, of which a thread keeps only the peak. The threads share SLOTS slots, and the k-th best
// of the slots' winners is a bar that at least k elements pass, and usually few more. The cells that hold
// those are read again, and they go to a list, where each is ranked by counting the ones ahead of it.
//
// With SPLIT a crew takes one of a row's `parts`, and leaves its k best in an order that keeps their
// ties. A second launch takes those as its row, and finds what `columns` they came from.
#include "../prelude/vectors.h"
#include "../prelude/stagger.h"
#include "../argmax/lanes.h"
#define TEAM 1
#define TEAM_SLOTS 1
#include "order.h"
#include "../argmax/peak.h"

#define CREWS (LOCAL_SIZE / CREW)
#define MATE (LOCAL_ID % to_uint(CREW))
#define ROUND to_uint(CREW * DEPTH)
#define ROOM to_uint(LIST_SIZE)
#ifdef ONCE
#define ROUNDS 1u
#else
#define ROUNDS ((vectors - 1u) / ROUND + 1u)
#endif

// Neighbours in a wave count together. They must all make as many turns, so a wave must have one row.
#if WAVE > 1 && CREW >= WAVE
#define COUNTERS min(to_uint(CREW / SLOTS), min(to_uint(WAVE), to_uint(SLOTS / 4)))
#define ADD_UP(count) UNROLL for (uint mask = 1u; mask < to_uint(WAVE); mask *= 2u) \
    if (mask < COUNTERS) count += shuffle_xor(count, mask);
#else
#define COUNTERS 1u
#define ADD_UP(count)
#endif

// What a crew shares. Vectors, so that a count takes few loads.
STRUCT(Desk, Words4 winners[SLOTS / 4]; Words2 list[ROOM]; uint passing[ROOM]; Part bar; uint passers; uint listed;)
#define DESK desks[CREWS > 1 ? LOCAL_ID / to_uint(CREW) : 0u]
#define LISTED(at) part_of(to_int(DESK.list[at].y), DESK.list[at].x)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY SHARED Desk desks[CREWS]; SHARED uint tries;
#ifdef VULKAN
MEMORY
#define WINNER(slot) DESK.winners[(slot) / 4u][(slot) % 4u]
#else
#define WINNER(slot) ((SHARED_POINTER uint*)DESK.winners)[slot]
#endif

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
#define RAISE(most, key) atomic_max(&(most), key)
#define bit_count popcount
#elif defined(VULKAN)
#define RAISE(most, key) atomicMax(most, key)
#define bit_count(bits) uint(bitCount(bits))
#else
#define RAISE(most, key) atomicMax(&(most), key)
#define bit_count __popc
#endif

#define OFFER(part) if (!is_ahead(least, part)) { \
    entry = ATOMIC_ADD(DESK.listed, 1u); \
    if (entry < ROOM) DESK.list[entry] = words2(part.index, to_uint(part.key)); \
}

// Ranks are counted four entries at a time, so the empty ones must lose to all.
#define CLEAR_LIST EACH(turn, (LIST_SIZE - 1) / CREW + 1) \
    if (MATE + turn * to_uint(CREW) < ROOM) DESK.list[MATE + turn * to_uint(CREW)] = words2(0u, to_uint(NO_KEY));

// A key in 31 bits, so that a difference has the right sign. Its lowest bits are left for the slot, so that no two
// are equal. A best of -inf may be that of no element.
FUNCTION uint standing_of(float best) {
    return best == -F32_INF ? 0u : (to_uint(key_of(best, ORDER)) + 0x80000000u) / to_uint(2 * SLOTS) * to_uint(SLOTS);
}

FUNCTION int key_under(uint standing) {
    return max(to_int(standing / to_uint(SLOTS) * to_uint(2 * SLOTS) - 0x80000000u), SKIPPED_KEY);
}

// An edge that no whole vector holds.
#define IS_LOOSE (INWARD(MATE, CREW) < (IS_HEAD(CREW) ? row.head : row.tail))
#define EDGE SIGNED(DECODE(X_TYPE, edges[edge], 0u))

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
#ifndef VULKAN
    MEMORY
#endif
    Index task = GROUP_ID * to_uint(CREWS) + LOCAL_ID / to_uint(CREW);
    // A crew past the last stays for the barriers, and writes nothing.
    bool is_busy = task < rows * parts;
    task = min(task, to_index(rows * parts - 1u));
#ifdef SPLIT
    uint piece = to_uint(task) % parts, begin = piece * span;
    Row row = cut_row(task / parts * cols + begin, piece + 1u < parts ? span : cols - begin);
#else
    uint begin = 0u;
    Row row = cut_row(task * cols, cols);
#endif

    STAGGER(16u * row.vectors, 2300u)

    // Only the last round may be short, and it is read first. In a branch of their own, the loads stay together.
    uint vectors = row.vectors, rounds = ROUNDS;
    int left = to_int(vectors - (rounds - 1u) * ROUND - MATE);
    Index next = row.first + MATE, last = next + (rounds - 1u) * ROUND;
    Words4 loaded[DEPTH];
    uint edges[EDGE_COUNT(CREW)];
    if (left > 0 || MATE < LANES) {
        EACH(cell, DEPTH) loaded[cell] = LOAD16(x, min(last + cell * to_uint(CREW), row.first + vectors - 1u));
        FETCH_EDGES(edges, MATE, CREW)
    }
    if (MATE == 0u) DESK.passers = 0u, DESK.listed = 0u;
    if (LOCAL_ID == 0u) tries = 1u;
    CLEAR_LIST
    if (CREW > SLOTS && MATE < to_uint(SLOTS)) WINNER(MATE) = 0u;
    BARRIER();
    uint peaks[DEPTH];
    EACH(cell, DEPTH) peaks[cell] = LOWEST_PEAK;
    EACH(cell, DEPTH) if (to_int(cell) * CREW < left) peaks[cell] = peak_of(loaded[cell], ORDER);
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
#define FETCH_ROUND if (next < last) EACH(cell, DEPTH) loaded[cell] = LOAD16(x, to_offset(next) + cell * to_uint(CREW));
    FETCH_ROUND
    ROLLED while (next < last) {
        EACH(cell, DEPTH) peaks[cell] = better_peak(peak_of(loaded[cell], ORDER), peaks[cell], ORDER);
        next += ROUND;
        FETCH_ROUND
    }

    uint peak = peaks[0];
    EACH(cell, DEPTH - 1) peak = better_peak(peak, peaks[cell + 1u], ORDER);
    float best = height(peak, ORDER);
    EACH_EDGE(CREW) if (IS_LOOSE && EDGE > best) best = EDGE;
    uint slot = MATE % to_uint(SLOTS), winner = standing_of(best) + slot;
#if CREW > SLOTS
    RAISE(WINNER(slot), winner);
#else
    WINNER(slot) = winner;
#endif
    BARRIER();
    uint counter = MATE % COUNTERS, place = MATE / COUNTERS;
    if (place < to_uint(SLOTS) || (COUNTERS > 1u && MATE < to_uint(WAVE))) {
        uint ahead = 0u;
        winner = WINNER(place % to_uint(SLOTS));
        EACH(turn, to_uint(SLOTS / 4) / COUNTERS) {
            Words4 others = DESK.winners[turn * COUNTERS + counter];
            ahead += (winner - others.x) >> 31;
            ahead += (winner - others.y) >> 31;
            ahead += (winner - others.z) >> 31;
            ahead += (winner - others.w) >> 31;
        }
        ADD_UP(ahead)
        // The bar loses every tie.
        if (ahead + (counter + place / to_uint(SLOTS)) * k == k - 1u)
            DESK.bar = part_of(key_under(winner), WINS_TIE(1, 0) ? 0u : 0xFFFFFFFFu);
    }
    BARRIER();

    Part least = DESK.bar;
    uint cells = 0u;
    EACH(cell, DEPTH) cells |= MAY_PASS(height(peaks[cell], ORDER), least.key) ? 1u << cell : 0u;
    if (cells != 0u) {
        uint passer = ATOMIC_ADD(DESK.passers, bit_count(cells));
        if (passer + bit_count(cells) <= ROOM)
            EACH_BIT(cell, cells) DESK.passing[passer++] = MATE + cell * to_uint(CREW);
    }
    ROLLED for (uint tried = 1u;; tried++) {
        BARRIER();
        // The crew rereads those cells, or all if they are many. The rounds that win a tie come first.
        uint entry = 0u, passers = DESK.passers, across = passers <= ROOM ? passers : ROUND;
        ROLLED for (uint job = MATE; job < across * rounds && entry < ROOM; job += to_uint(CREW)) {
            uint turn = rounds > 1u ? job / across : 0u, cell = job - turn * across;
            if (passers <= ROOM) cell = DESK.passing[cell];
            uint vector = (WINS_TIE(1, 0) ? rounds - 1u - turn : turn) * ROUND + cell;
            Words4 words = LOAD16(x, row.first + min(vector, vectors - 1u));
            EACH_BIT(lane, vector < vectors ? lanes_near(words, least.key) : 0u) {
                Part part = part_of(key_of(SIGNED(lane_of(words, lane)), ORDER), row.head + vector * LANES + lane);
                OFFER(part)
            }
        }
        EACH_EDGE(CREW) if (IS_LOOSE && MAY_PASS(EDGE, least.key)) {
            Part part = part_of(key_of(EDGE, ORDER), EDGE_COLUMN(MATE, CREW));
            OFFER(part)
        }
        if (entry >= ROOM) RAISE(tries, tried + 1u);
        BARRIER();

        // Where the list has overflowed, its k-th best is a higher bar to try again with.
        uint found = DESK.listed, count = min(found, ROOM);
        uint first = COUNTERS > 1u ? MATE / to_uint(WAVE) * to_uint(WAVE) / COUNTERS : place;
        ROLLED for (uint done = 0u; done + first < count; done += to_uint(CREW) / COUNTERS) {
            Part part = LISTED(min(done + place, count - 1u));
            uint rank = 0u;
            ROLLED for (uint others = 4u * counter; others < count; others += 4u * COUNTERS)
                EACH(other, 4) rank += is_ahead(LISTED(others + other), part) ? 1u : 0u;
            ADD_UP(rank)
            if (counter != 0u || done + place >= count) rank = k;
            if (found > ROOM && rank == k - 1u) DESK.bar = part;
            if (found <= ROOM && rank < k && is_busy) {
                int best_key = part.key;
#if defined(LAST) && !defined(SPLIT)
                if (best_key == SKIPPED_KEY) ROLLED for (uint other = 0u; other < count; other++)
                    best_key = max(best_key, LISTED(other).key);
#endif
                GIVE(task * k + GIVEN_AT(rank), row.start, part, place_given(COLUMN_OF(part.index), rank, best_key))
            }
        }
        if (tries == tried) break;
        BARRIER();
        least = DESK.bar;
        if (MATE == 0u) DESK.listed = 0u;
        CLEAR_LIST
    }
}
