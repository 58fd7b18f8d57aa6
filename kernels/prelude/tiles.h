// Matrix products by a group of SIDE x SIDE threads, each of which holds HELD x HELD sums of a TILE.
// A thread's rows and columns lie SIDE apart, so that neighbours read neighbouring shared memory.
#include "portable.h"
#include "blocks.h"

// On a CPU one thread holds a whole tile. PoCL takes many seconds over barriers in unrolled loops.
#if SIDE == 1
#undef BARRIER
#undef UNROLL
#define BARRIER()
#define UNROLL
#endif

#define TILE to_uint(SIDE * HELD)
#define DOWN (LOCAL_ID / to_uint(SIDE))
#define ACROSS (LOCAL_ID % to_uint(SIDE))
#define ROW(i) (DOWN + (i) * to_uint(SIDE))
#define COLUMN(j) (ACROSS + (j) * to_uint(SIDE))
#define EACH_SUM(i, j) EACH(i, HELD) EACH(j, HELD)

// OpenCL wants local memory declared in the kernel, and GLSL outside it. The odd length spreads
// a column over the banks.
#define FACTORS SHARED float left_tile[SIDE][SIDE * HELD + 1]; SHARED float right_tile[SIDE][SIDE * HELD + 1];
#ifdef VULKAN
FACTORS
#define TILE_MEMORY
#else
#define TILE_MEMORY FACTORS
#endif

// Brings SIDE terms of each of a tile's `lines`. With `along_terms`, neighbouring threads take
// neighbouring terms, which suits a factor whose terms lie side by side.
#define BRING(tile, FACTOR, lines, terms, along_terms) \
    EACH(turn, HELD) { \
        uint line = (along_terms) ? ROW(turn) : COLUMN(turn), next = (along_terms) ? ACROSS : DOWN; \
        float value = 0.0f; \
        if (line < (lines) && done + next < (terms)) value = FACTOR(line, (done + next)); \
        tile[next][line] = value; \
    }

// Adds LEFT(row, term) * RIGHT(column, term) over all `terms` to `sums`. Every thread must call it.
#define MULTIPLY(sums, terms, LEFT, rows, left_along_terms, RIGHT, columns, right_along_terms) \
    for (uint done = 0u; done < (terms); done += to_uint(SIDE)) { \
        BRING(left_tile, LEFT, rows, terms, left_along_terms) \
        BRING(right_tile, RIGHT, columns, terms, right_along_terms) \
        BARRIER(); \
        EACH(term, SIDE) EACH_SUM(i, j) sums[i][j] += left_tile[term][ROW(i)] * right_tile[term][COLUMN(j)]; \
        BARRIER(); \
    }
