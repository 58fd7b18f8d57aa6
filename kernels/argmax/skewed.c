// columns.c for lines that are no whole vectors. A thread owns the columns of one aligned vector in the
// axis's first line. Each later line is SKEW elements further into its vectors, so within a block of DEPTH
// lines the compiler knows where those columns lie. The last line is read by elements, since a vector
// might reach past the tensor.
#include "../prelude/vectors.h"
#include "../prelude/divisor.h"
#include "scan.h"
#include "abreast.h"
#include "../prelude/slices.h"

#define PER_WORD to_uint(4 / BYTES(X_TYPE))
#define SKEW_AT(line) ((line) * to_uint(SKEW) % LANES)
#define BLOCK(turn) (WINS_TIE(1, 0) ? (turn) : blocks - 1u - (turn))
#define FETCH_BLOCK if (turn < blocks) EACH(line, DEPTH) EACH(second, SKEW_AT(line) == 0u ? 1 : 2) { \
    Index at = origin + to_index(BLOCK(turn) * to_uint(DEPTH / LANE_COUNT)) * inner + to_index(line) * inner / LANES; \
    READ(X_TYPE, x, to_offset(min(at, limit)) + second, raw[line][second]) \
}
#define RAW(line, word) raw[line][(word) / WORDS(X_TYPE)][(word) % WORDS(X_TYPE)]
#define SCAN_LAST_LINE { \
    EACH(word, WORDS(X_TYPE)) \
        words[word] = last[word * PER_WORD] | (PER_WORD == 2u ? last[(word + 1u) * PER_WORD - 1u] << 16 : 0u); \
    SCAN_VECTOR(scans, words, ALONG(dim - 1u)) \
}

KERNEL(argmax_skewed, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outer) AND VALUE(uint, any_dim) AND VALUE(uint, inner) AND VALUE(Divisor, across) AND
       VALUE(uint, order)) {
    SLICE_MEMORY
    uint dim = to_uint(DIM), vectors = outer * across.size, first = to_uint(GROUP_ID) * WIDTH;
    uint vector = min(first + ACROSS, vectors - 1u);
    Index slab = quotient(vector, across), origin = slab * dim * inner / LANES + vector - slab * across.size;
    Index limit = origin + to_index(dim - 2u) * inner / LANES, end = to_index(outer) * dim * inner;

    uint blocks = (dim - 2u) / to_uint(DEPTH) + 1u, turn = SLICE % to_uint(SLICES);
    uint raw[DEPTH][2][WORDS(X_TYPE)], last[LANE_COUNT], words[WORDS(X_TYPE)];
    FETCH_BLOCK
    EACH(lane, LANES)
        last[lane] = BY_SIZE(LOAD, X_TYPE)(x, min(origin * LANES + to_index(dim - 1u) * inner + lane, end - 1u));
    Scans scans = new_scans(order);
    if (!WINS_TIE(1, 0)) SCAN_LAST_LINE
    while (turn < blocks) {
        EACH(next, DEPTH) {
            uint line = WINS_TIE(1, 0) ? next : to_uint(DEPTH - 1) - next;
            uint along = BLOCK(turn) * to_uint(DEPTH) + line;
            EACH(word, WORDS(X_TYPE)) {
                uint low = word + SKEW_AT(line) / PER_WORD;
                words[word] = RAW(line, low);
                if (SKEW_AT(line) % PER_WORD != 0u) words[word] = words[word] >> 16 | RAW(line, low + 1u) << 16;
            }
            if (along < dim - 1u) SCAN_VECTOR(scans, words, ALONG(along))
        }
        turn += to_uint(SLICES);
        FETCH_BLOCK
    }
    if (WINS_TIE(1, 0)) SCAN_LAST_LINE

    EACH(lane, LANES) LEAVE(lane, part_found(scan_of(scans, lane, order), dim, order));
    EACH_COLUMN(column, best, {
        vector = first + column / LANES;
        slab = quotient(vector, across);
        uint within = to_uint(vector - slab * across.size) * LANES + column % LANES - SKEW_AT(to_uint(slab) * dim);
        if (vector < vectors && within < inner) STORE4(y, slab * inner + within, answer(best));
    })
}
