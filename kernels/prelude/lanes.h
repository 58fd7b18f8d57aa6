// Rows of floats as vectors that hold 16 bytes of X_TYPE, the type of the main input. The manifest
// gives their LANE_COUNT, since GLSL's #if cannot look up a type's size.
#include "vectors.h"

#define NO_WORDS words4(0u, 0u, 0u, 0u)

STRUCT(Lanes, float at[LANES];)

// Spelt out: with a loop here, NVIDIA's compiler unrolls its callers less.
FUNCTION Lanes unpack(Words4 words) {
    Lanes lanes;
#if LANE_COUNT == 4
    lanes.at[0] = DECODE(X_TYPE, words.x, 0u), lanes.at[1] = DECODE(X_TYPE, words.y, 0u);
    lanes.at[2] = DECODE(X_TYPE, words.z, 0u), lanes.at[3] = DECODE(X_TYPE, words.w, 0u);
#else
    lanes.at[0] = DECODE(X_TYPE, words.x, 0u), lanes.at[1] = DECODE(X_TYPE, words.x, 1u);
    lanes.at[2] = DECODE(X_TYPE, words.y, 0u), lanes.at[3] = DECODE(X_TYPE, words.y, 1u);
    lanes.at[4] = DECODE(X_TYPE, words.z, 0u), lanes.at[5] = DECODE(X_TYPE, words.z, 1u);
    lanes.at[6] = DECODE(X_TYPE, words.w, 0u), lanes.at[7] = DECODE(X_TYPE, words.w, 1u);
#endif
    return lanes;
}

FUNCTION Lanes added(Lanes a, Lanes b) {
    EACH(lane, LANES) a.at[lane] += b.at[lane];
    return a;
}

// The vector that starts `lanes` elements into `a`. Selects, since an index would spill to memory.
FUNCTION Words4 shifted(Words4 a, Words4 b, uint lanes) {
    bool two = (lanes & LANES / 2u) != 0u, one = (lanes & LANES / 4u) != 0u;
    uint w0 = two ? a.z : a.x, w1 = two ? a.w : a.y, w2 = two ? b.x : a.z;
    uint w3 = two ? b.y : a.w, w4 = two ? b.z : b.x, w5 = two ? b.w : b.y;
    w0 = one ? w1 : w0, w1 = one ? w2 : w1, w2 = one ? w3 : w2, w3 = one ? w4 : w3, w4 = one ? w5 : w4;
    if (LANES == 8u && (lanes & 1u) != 0u)
        return words4(w0 >> 16 | w1 << 16, w1 >> 16 | w2 << 16, w2 >> 16 | w3 << 16, w3 >> 16 | w4 << 16);
    return words4(w0, w1, w2, w3);
}

#if LANE_COUNT == 4
#define LOAD_WORD(tensor, at) LOAD4(tensor, at)
#else
#define LOAD_WORD(tensor, at) (LOAD2(tensor, at) | LOAD2(tensor, (at) + 1u) << 16)
#endif

// LANES elements from element `at` on, in a tensor of X_TYPE and of `size`. Unless the manifest knows
// them to be ALIGNED, they come from two aligned vectors, or one by one where the second is not whole.
#ifdef ALIGNED
#define LOAD_FROM(tensor, at, size) LOAD16(tensor, (at) / LANES)
#else
#define LOAD_FROM(tensor, at, size) \
    ((at) / LANES + 1u < (size) / LANES \
         ? shifted(LOAD16(tensor, (at) / LANES), LOAD16(tensor, (at) / LANES + 1u), to_uint((at) % LANES)) \
         : words4(LOAD_WORD(tensor, at), LOAD_WORD(tensor, (at) + LANES / 4u), \
                  LOAD_WORD(tensor, (at) + LANES / 2u), LOAD_WORD(tensor, (at) + 3u * LANES / 4u)))
#endif

// The same for a tensor of another type, into an array of floats.
#ifdef ALIGNED
#define READ_FROM(type, tensor, at, values) READ_VALUES(type, tensor, (at) / LANES, values)
#else
#define READ_FROM(type, tensor, at, values) EACH(next, LANES) values[next] = GET(type, tensor, (at) + next);
#endif

// A row cut at its vector boundaries: `vectors` whole ones from vector `first`, which starts at
// column `head`, and `edges` single elements before and behind them. It has as many vectors as fit
// at the worst alignment, so that a tensor one row long has a whole vector after each of them.
STRUCT(Row, Index start; Index first; Index vectors; uint head; uint edges;)

#define MOST_EDGES (2u * LANES - 1u)

FUNCTION Row cut_row(Index start, Index cols) {
    Row row;
    row.start = start;
#ifdef ALIGNED
    row.head = 0u, row.edges = 0u, row.vectors = cols / LANES;
#else
    row.head = (0u - to_uint(start)) % LANES;
    row.vectors = max(cols / LANES, to_index(1)) - 1u;
    row.edges = to_uint(cols - row.vectors * LANES);
#endif
    row.first = (start + row.head) / LANES;
    return row;
}

FUNCTION Index edge_column(Row row, uint edge) {
    return edge < row.head ? to_index(edge) : edge + row.vectors * LANES;
}
