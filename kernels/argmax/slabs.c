// For a short axis. A slab is the dim x inner elements of one outer index. A group brings `share` whole
// slabs into shared memory as they lie, in aligned vectors, and a team then searches each column there.
// So no width wastes a lane of a load. It loads for several PASSES at once, where shared memory is short.
#include "../prelude/unaligned.h"
#include "lanes.h"
#include "scan.h"
#include "peak.h"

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

// A run is STEP neighbouring 16-bit values in whole words, which a row's search takes as one.
#define READ_RUN(turn, run) EACH(word, STEP / 2) \
    run[word] = STAGED_WORD((top + ALONG((turn) + (WINS_TIE(1, 0) ? 0u : to_uint(STEP - 1)))) / 2u + word);

KERNEL(argmax_slabs, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outer) AND VALUE(uint, any_dim) AND VALUE(uint, any_inner) AND VALUE(uint, share) AND
       VALUE(uint, order)) {
    TEAM_MEMORY
#ifndef VULKAN
    SHARED Words4 stage[HELD * LOCAL_SIZE];
#endif
    // The manifest makes constants of the smallest sizes.
    uint dim = to_uint(DIM), inner = to_uint(INNER);
    Index size = to_index(outer) * dim * inner, whole = size / LANES;
#define FIRST(pass) min((GROUP_ID * to_uint(PASSES) + (pass)) * share, to_index(outer))
#define SLOT(k) (LOCAL_ID + (k) * to_uint(LOCAL_SIZE))

    // Past the end the last whole vector is read again.
    uint words[PASSES][HELD][4];
    if (whole != 0u) EACH(pass, PASSES) EACH(k, HELD) {
        Index last = min((FIRST(pass) + share) * dim * inner / LANES, whole - 1u);
        READ(X_TYPE, x, min(FIRST(pass) * dim * inner / LANES + SLOT(k), last), words[pass][k])
    }
    EACH(pass, PASSES) {
        Index first = FIRST(pass), start = first * dim * inner, left = whole - start / LANES;
        uint columns = min(share, outer - to_uint(first)) * inner;
        if (pass != 0u) BARRIER();
        EACH(k, HELD) if (SLOT(k) < left) STAGE(SLOT(k), words[pass][k]);
        // The tensor's last vector may not be whole, and comes in words.
        if (left < to_uint(HELD * LOCAL_SIZE) && LOCAL_ID < 4u)
            STAGED_WORD(4u * to_uint(left) + LOCAL_ID) =
                BY_SIZE(WORD_AT, X_TYPE)(x, whole * LANES, LOCAL_ID, size - 1u);
        BARRIER();

        // The manifest gives teams of several threads one round, since a merge's slot serves once.
        for (uint done = 0u; done < (TEAM > 1 ? 1u : columns); done += to_uint(LOCAL_SIZE / TEAM)) {
            uint column = done + LOCAL_ID / to_uint(TEAM);
            uint top = to_uint(start) % LANES + column / inner * dim * inner + column % inner;
            uint begin = MEMBER * to_uint(STEP), end = column < columns ? dim : 0u;
#if STEP > 1
            // First the best run, and then its best element. The last run overlaps the one before, and
            // the runs may leave out an element at either end.
            uint before = (WINS_TIE(1, 0) ? top : top + dim) % 2u, behind = (before + dim) % 2u, run[STEP / 2];
            Scan runs = new_scan(), scan = new_scan();
            if (end != 0u) UNROLL for (uint next = 0u; next < dim - dim % 2u; next += to_uint(TEAM * STEP)) {
                uint turn = min(before + begin + next, dim - behind - to_uint(STEP));
                READ_RUN(turn, run)
#if STEP == 8
                float best = height(peak_of(words4(run[0], run[1], run[2], run[3]), order), order);
#else
                float best = SIGNED(LANE(X_TYPE, run, 0u));
                EACH(lane, STEP - 1) best = stronger(best, SIGNED(LANE(X_TYPE, run, lane + 1u)));
#endif
                runs = scanned(runs, SIGNED(best), turn, order);
            }
            if (end != 0u) {
                scan = scanned(scan, STAGED(top + ALONG(0u)), 0u, order);
                if (runs.turn != NOWHERE) {
                    READ_RUN(runs.turn, run)
                    EACH(turn, STEP) {
                        uint lane = WINS_TIE(1, 0) ? turn : to_uint(STEP - 1) - turn;
                        scan = scanned(scan, LANE(X_TYPE, run, lane), runs.turn + turn, order);
                    }
                }
                scan = scanned(scan, STAGED(top + ALONG(dim - 1u)), dim - 1u, order);
            }
#else
            Scan scan = new_scan();
            for (uint turn = begin; turn < end; turn += to_uint(TEAM))
                scan = scanned(scan, STAGED(top + ALONG(turn) * inner), turn, order);
#endif
            Part best = TEAM_MERGE(part_found(scan, dim, order), 0u);
            if (MEMBER == 0u && column < columns) STORE4(y, first * inner + column, best.index);
        }
    }
}
