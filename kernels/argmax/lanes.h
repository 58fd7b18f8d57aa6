// Rows of floats as vectors that hold 16 bytes of X_TYPE, the type of the main input. The manifest
// gives their LANE_COUNT, since GLSL's #if cannot look up a type's size.
#include "../prelude/vectors.h"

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

// A row cut at its vector boundaries: `vectors` whole ones from vector `first`, which starts at
// column `head`, and `edges` single elements before and behind them.
STRUCT(Row, Index start; Index first; Index vectors; uint head; uint edges;)

FUNCTION Row cut_row(Index start, Index cols) {
    Row row;
    row.start = start;
#ifdef ALIGNED
    row.head = 0u, row.edges = 0u, row.vectors = cols / LANES;
#else
    row.head = min((0u - to_uint(start)) % LANES, to_uint(cols));
    row.vectors = (cols - row.head) / LANES;
    row.edges = to_uint(cols - row.vectors * LANES);
#endif
    row.first = (start + row.head) / LANES;
    return row;
}

FUNCTION Index edge_column(Row row, uint edge) {
    return edge < row.head ? to_index(edge) : edge + row.vectors * LANES;
}
