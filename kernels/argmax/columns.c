// A search along an axis that is not contiguous. A thread owns a vector of neighbouring columns, and
// its slice of the axis, DEPTH places at a time. The last vector of a line may reach into the next.
// With SPLIT a group takes `span` places of the axis, and merge.c picks among the parts.
#include "../prelude/unaligned.h"
#include "../prelude/divisor.h"
#include "scan.h"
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
#define START(k) PLACE(ALONG(TURN(k)))

// Where no vector has lanes to spare, the outputs are one long line.
#ifdef ALIGNED
#define LINE_OF(vector) 0u
#define LINE_LENGTH NOWHERE
#else
#define LINE_OF(vector) to_uint(quotient(vector, across))
#define LINE_LENGTH inner
#endif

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
    Index size = to_index(outer) * dim * inner, slab = quotient(vector, across);
    Index start = slab * dim * inner + (vector - slab * across.size) * LANES;
#ifdef NC4HW4
    start = packed_place(start, batch, channels, area);
#endif

    Scan scans[LANE_COUNT];
    EACH(lane, LANES) scans[lane] = new_scan();
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    uint own = part * span + SLICE % to_uint(SLICES), words[DEPTH][RAW_WORDS(X_TYPE)];
    FETCH_MANY(X_TYPE, x, size, DEPTH, START, words)
    while (own < end) {
        EACH(k, DEPTH) {
            CUT(X_TYPE, START(k), words[k])
            EACH(lane, LANES) scans[lane] = scanned(scans[lane], LANE(X_TYPE, words[k], lane), TURN(k), order);
        }
        own += to_uint(SLICES * DEPTH);
        if (own < end) { FETCH_MANY(X_TYPE, x, size, DEPTH, START, words) }
    }

#if SLICES == 1 && defined(ALIGNED) && !defined(SPLIT)
    uint found[LANE_COUNT];
    EACH(lane, LANES) found[lane] = part_found(scans[lane], dim, order).index;
    if (first + ACROSS < vectors) WRITE(u32, y, to_index(vector), found)
#else
    EACH(lane, LANES) LEAVE(lane, part_found(scans[lane], dim, order));
    EACH_COLUMN(column, best, {
        vector = first + column / LANES;
        uint line = LINE_OF(vector);
        uint within = (vector - line * across.size) * LANES + column % LANES;
        if (vector < vectors && within < LINE_LENGTH) WRITE_BEST(to_index(line) * inner + within, parts, part, best);
    })
#endif
}
