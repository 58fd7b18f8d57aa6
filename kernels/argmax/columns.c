// A search along an axis that is not contiguous. A thread owns a vector of neighbouring columns, and
// its slice of the axis, DEPTH places at a time.
// With SPLIT a group takes `span` places of the axis, and merge.c picks among the parts.
#include "../prelude/vectors.h"
#include "../prelude/divisor.h"
#include "scan.h"
#include "abreast.h"
#include "../prelude/slices.h"

#ifdef NC4HW4
// Where the element with this logical index lies in [channels / 4][batch][area][4].
FUNCTION Index packed_place(Index logical, Index batch, Index channels, Index area) {
    Index channel = logical / area % channels, image = logical / area / channels;
    return ((channel / 4u * batch + image) * area + logical % area) * 4u + channel % 4u;
}
#endif

// `stride` is from one element of the axis to the next. Packed channels make a `leap` with every four.
#ifdef NC4HW4
#define PLACE(along) (start + to_index(along) / 4u * leap + to_index(along) % 4u * stride)
#else
#define PLACE(along) (start + to_index(along) * stride)
#endif

// Past the end the last place is read again, which changes nothing and needs no branch.
#define TURN(k) min(own + (k) * to_uint(SLICES), end - 1u)
#define FETCH_ROUND EACH(k, DEPTH) READ(X_TYPE, x, PLACE(ALONG(TURN(k))) / LANES, words[k])

KERNEL(argmax_columns, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outer) AND VALUE(uint, any_dim) AND VALUE(uint, inner) AND VALUE(Divisor, across) AND
       VALUE(uint, order) AND VALUE(uint, stride) AND VALUE(uint, parts) AND VALUE(uint, span) AND
       VALUE(uint, leap) AND VALUE(uint, batch) AND VALUE(uint, channels) AND VALUE(uint, area)) {
    SLICE_MEMORY
    // The manifest makes a constant of the shortest axes.
    uint dim = to_uint(DIM), vectors = outer * across.size;
#ifdef SPLIT
    uint groups = (vectors + WIDTH - 1u) / WIDTH, part = min(to_uint(GROUP_ID) / groups, parts - 1u);
    uint first = (to_uint(GROUP_ID) - part * groups) * WIDTH, end = min((part + 1u) * span, dim);
#else
    uint first = to_uint(GROUP_ID) * WIDTH, part = 0u, end = dim;
#endif
    uint vector = min(first + ACROSS, vectors - 1u);
    Index slab = quotient(vector, across);
    Index start = slab * dim * inner + (vector - slab * across.size) * LANES;
#ifdef NC4HW4
    start = packed_place(start, batch, channels, area);
#endif

    Scans scans = new_scans(order);
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    uint own = part * span + SLICE % to_uint(SLICES), words[DEPTH][WORDS(X_TYPE)];
    FETCH_ROUND
    while (own < end) {
        EACH(k, DEPTH) SCAN_VECTOR(scans, words[k], TURN(k))
        own += to_uint(SLICES * DEPTH);
        if (own < end) FETCH_ROUND
    }

#if SLICES == 1 && !defined(SPLIT)
    uint found[LANE_COUNT];
    EACH(lane, LANES) found[lane] = part_found(scan_of(scans, lane, order), dim, order).index;
    if (first + ACROSS < vectors) WRITE(u32, y, to_index(vector), found)
#else
    EACH(lane, LANES) LEAVE(lane, part_found(scan_of(scans, lane, order), dim, order));
    EACH_COLUMN(column, best, {
        if (first + column / LANES < vectors) WRITE_BEST(to_index(first) * LANES + column, parts, part, best);
    })
#endif
}
