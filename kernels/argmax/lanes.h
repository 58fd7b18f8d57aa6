// Rows of floats as vectors that hold 16 bytes of X_TYPE, the type of the main input. The manifest
// gives their LANE_COUNT, since GLSL's #if cannot look up a type's size. Include vectors.h first.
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
// column `head`, and `tail` more elements up to column `last`.
STRUCT(Row, Index start; Index first; uint vectors; uint head; uint tail; uint last;)

FUNCTION Row cut_row(Index start, uint cols) {
    Row row;
#ifdef ALIGNED
    row.head = 0u, row.tail = 0u;
#else
    row.head = min((0u - to_uint(start)) % LANES, cols), row.tail = (cols - row.head) % LANES;
#endif
    row.start = start, row.first = (start + row.head) / LANES;
    row.vectors = (cols - row.head) / LANES, row.last = cols - 1u;
    return row;
}

// The `size` threads of a row share its edges, which are as many elements at either end as a head or a tail
// can have. Each meets those that win a tie last.
#ifdef ALIGNED
#define EACH_EDGE(size) if (false) EACH(edge, 1)
#else
#define EACH_EDGE(size) EACH(edge, EDGE_COUNT(size))
#endif
#define EDGE_TURNS(size) ((LANE_COUNT - 2) / (size) + 1)
#define EDGE_COUNT(size) (2 * EDGE_TURNS(size))
#define IS_HEAD(size) ((edge < to_uint(EDGE_TURNS(size))) == WINS_TIE(1, 0))
#define INWARD(member, size) ((member) + min(edge, to_uint(EDGE_COUNT(size) - 1) - edge) * to_uint(size))
#define EDGE_COLUMN(member, size) edge_column(row, min(INWARD(member, size), LANES - 1u), IS_HEAD(size))

FUNCTION uint edge_column(Row row, uint inward, bool is_head) {
    return is_head ? min(inward, row.last) : row.last - min(inward, row.last);
}

// With no branch of their own, in which a compiler would wait for each.
#define FETCH_EDGES(edges, member, size) \
    EACH_EDGE(size) edges[edge] = BY_SIZE(LOAD, X_TYPE)(x, row.start + EDGE_COLUMN(member, size));
