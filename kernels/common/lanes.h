// Tensors of the case's DTYPE as 16-byte vectors of LANES floats.
#include "portable.h"

#ifdef F32
#define LANES 4u
#define LOAD_ONE(tensor, at) as_float(LOAD4(tensor, at))
#define STORE_ONE(tensor, at, value) STORE4(tensor, at, as_uint(value))
#define LOAD_WORD(tensor, at) LOAD4(tensor, at)
#else
#ifdef F16
#define low_half low_f16
#define high_half high_f16
#define pack_halves pack_f16
#else
#define low_half low_bf16
#define high_half high_bf16
#define pack_halves pack_bf16
#endif
#define LANES 8u
#define LOAD_ONE(tensor, at) low_half(LOAD2(tensor, at))
#define STORE_ONE(tensor, at, value) STORE2(tensor, at, pack_halves(value, 0.0f))
#define LOAD_WORD(tensor, at) (LOAD2(tensor, at) | LOAD2(tensor, (at) + 1u) << 16)
#endif

#define EACH(index, count) UNROLL for (uint index = 0u; index < to_uint(count); index++)
#define NO_WORDS words4(0u, 0u, 0u, 0u)

STRUCT(Lanes, float at[LANES];)

FUNCTION Lanes unpack(Words4 words) {
    Lanes lanes;
#ifdef F32
    lanes.at[0] = as_float(words.x), lanes.at[1] = as_float(words.y);
    lanes.at[2] = as_float(words.z), lanes.at[3] = as_float(words.w);
#else
    lanes.at[0] = low_half(words.x), lanes.at[1] = high_half(words.x);
    lanes.at[2] = low_half(words.y), lanes.at[3] = high_half(words.y);
    lanes.at[4] = low_half(words.z), lanes.at[5] = high_half(words.z);
    lanes.at[6] = low_half(words.w), lanes.at[7] = high_half(words.w);
#endif
    return lanes;
}

FUNCTION Words4 pack(Lanes v) {
#ifdef F32
    return words4(as_uint(v.at[0]), as_uint(v.at[1]), as_uint(v.at[2]), as_uint(v.at[3]));
#else
    return words4(pack_halves(v.at[0], v.at[1]), pack_halves(v.at[2], v.at[3]),
                  pack_halves(v.at[4], v.at[5]), pack_halves(v.at[6], v.at[7]));
#endif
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

// LANES elements from element `at` on, in a tensor of `size`. Unless the manifest knows them to
// be ALIGNED, they come from two aligned vectors, or one by one where the second is not whole.
#ifdef ALIGNED
#define LOAD_FROM(tensor, at, size) LOAD16(tensor, (at) / LANES)
#else
#define LOAD_FROM(tensor, at, size) \
    ((at) / LANES + 1u < (size) / LANES \
         ? shifted(LOAD16(tensor, (at) / LANES), LOAD16(tensor, (at) / LANES + 1u), to_uint((at) % LANES)) \
         : words4(LOAD_WORD(tensor, at), LOAD_WORD(tensor, (at) + LANES / 4u), \
                  LOAD_WORD(tensor, (at) + LANES / 2u), LOAD_WORD(tensor, (at) + 3u * LANES / 4u)))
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
