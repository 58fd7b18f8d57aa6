// For a short axis. A slab is the dim x inner elements of one outer index. A group brings `share` whole
// slabs into shared memory as they lie, in aligned vectors, and a team then searches each column there.
// So no width wastes a lane of a load.
#include "../prelude/unaligned.h"
#include "scan.h"

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#ifdef VULKAN
shared uint stage[4 * HELD * LOCAL_SIZE];
#define STAGE(vector, words) EACH(word, 4) stage[4u * (vector) + word] = words[word]
#define STAGED_WORD(at) stage[at]
#define STAGED(at) DECODE(X_TYPE, stage[(at) * BYTES(X_TYPE) / 4u] >> (at) * BYTES(X_TYPE) % 4u * 8u, 0u)
#else
#define STAGE(vector, words) stage[vector] = words4(words[0], words[1], words[2], words[3])
#define STAGED_WORD(at) ((SHARED_POINTER uint*)stage)[at]
#define STAGED(at) DECODE(X_TYPE, to_uint(((SHARED_POINTER BY_SIZE(Bits, X_TYPE)*)stage)[at]), 0u)
typedef uint Bits4;
typedef unsigned short Bits2;
#endif

// The best of STEP neighbouring 16-bit values, which a row's search takes as one.
#define BEST_OF_RUN(at, best) { \
    uint pairs[STEP / 2], skew = (at) % 2u * 16u; \
    EACH(pair, STEP / 2) \
        pairs[pair] = word_from(STAGED_WORD((at) / 2u + pair), STAGED_WORD((at) / 2u + pair + 1u), skew); \
    best = SIGNED(LANE(X_TYPE, pairs, 0u)); \
    EACH(lane, STEP - 1) best = stronger(best, SIGNED(LANE(X_TYPE, pairs, lane + 1u))); \
}

KERNEL(argmax_slabs, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outer) AND VALUE(uint, any_dim) AND VALUE(uint, any_inner) AND VALUE(uint, share) AND
       VALUE(uint, order)) {
    TEAM_MEMORY
#ifndef VULKAN
    SHARED Words4 stage[HELD * LOCAL_SIZE];
#endif
    // The manifest makes constants of the smallest sizes.
    uint dim = to_uint(DIM), inner = to_uint(INNER);
    Index first = GROUP_ID * share, size = to_index(outer) * dim * inner;
    if (first >= outer) return;
    uint columns = min(share, outer - to_uint(first)) * inner;
    Index start = first * dim * inner, last = (start + columns * dim - 1u) / LANES;

    // Past the end the last vector is read again.
#define START(k) (min(start / LANES + LOCAL_ID + (k) * to_uint(LOCAL_SIZE), last) * LANES)
    uint words[HELD][4];
    READ_MANY(X_TYPE, x, size, HELD, 1, START, words)
    EACH(k, HELD) STAGE(LOCAL_ID + k * to_uint(LOCAL_SIZE), words[k]);
    BARRIER();

    // The manifest gives teams of several threads one round, since a merge's slot serves once.
    for (uint done = 0u; done < (TEAM > 1 ? 1u : columns); done += to_uint(LOCAL_SIZE / TEAM)) {
        uint column = done + LOCAL_ID / to_uint(TEAM);
        uint top = to_uint(start) % LANES + column / inner * dim * inner + column % inner;
        uint begin = MEMBER * to_uint(STEP), end = column < columns ? dim : 0u;
#if STEP > 1
        // First the best run, and then its best element. The last run overlaps the one before.
        Scan runs = new_scan();
        for (uint next = begin; next < end; next += to_uint(TEAM * STEP)) {
            uint turn = min(next, dim - to_uint(STEP));
            uint at = top + ALONG(turn + (WINS_TIE(1, 0) ? 0u : to_uint(STEP - 1)));
            float best;
            BEST_OF_RUN(at, best)
            runs = scanned(runs, SIGNED(best), turn, order);
        }
        Scan scan = new_scan();
        if (runs.turn != NOWHERE)
            EACH(lane, STEP) scan = scanned(scan, STAGED(top + ALONG(runs.turn + lane)), runs.turn + lane, order);
#else
        Scan scan = new_scan();
        for (uint turn = begin; turn < end; turn += to_uint(TEAM))
            scan = scanned(scan, STAGED(top + ALONG(turn) * inner), turn, order);
#endif
        Part best = TEAM_MERGE(part_found(scan, dim, order), 0u);
        if (MEMBER == 0u && column < columns) STORE4(y, first * inner + column, best.index);
    }
}
