// A search along an axis that is not contiguous. A thread owns a vector of neighbouring columns, and
// its slice of the axis, DEPTH places at a time. The last vector of a line may reach into the next.
// With SPLIT a group takes `span` places of the axis, and merge.c picks among the parts.
#include "../prelude/unaligned.h"
#include "scan.h"
#include "../prelude/slices.h"

#ifdef NC4HW4
// Where the element with this logical index lies in [channels / 4][batch][area][4].
FUNCTION Index packed_place(Index logical, Index batch, Index channels, Index area) {
    Index channel = logical / area % channels, image = logical / area / channels;
    return ((channel / 4u * batch + image) * area + logical % area) * 4u + channel % 4u;
}
#endif

// `stride` is from one element of the axis to the next; over packed CHANNELS, from block to block.
#ifdef CHANNELS
#define PLACE(along) (start + to_index(along) / 4u * stride + (along) % 4u)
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
#define LINE_OF(vector) ((vector) / across)
#define LINE_LENGTH inner
#endif

KERNEL(argmax_columns, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outer) AND VALUE(uint, dim) AND VALUE(uint, inner) AND VALUE(uint, parts) AND VALUE(uint, span) AND
       VALUE(uint, stride) AND VALUE(uint, batch) AND VALUE(uint, channels) AND VALUE(uint, area)) {
    SLICE_MEMORY
    uint across = (inner + LANES - 1u) / LANES, vectors = outer * across;
#ifdef SPLIT
    uint groups = (vectors + WIDTH - 1u) / WIDTH, part = min(to_uint(GROUP_ID) / groups, parts - 1u);
    uint first = (to_uint(GROUP_ID) - part * groups) * WIDTH;
#else
    uint first = to_uint(GROUP_ID) * WIDTH, part = 0u;
#endif
    uint vector = min(first + ACROSS, vectors - 1u), end = min((part + 1u) * span, dim);
    Index size = to_index(outer) * dim * inner;
    Index start = to_index(vector / across) * dim * inner + vector % across * LANES;
#ifdef NC4HW4
    start = packed_place(start, batch, channels, area);
#endif

    Scan scans[LANE_COUNT];
    EACH(lane, LANES) scans[lane] = new_scan();
    // Loads that cross the loop's edge stay together. Within a round, ptxas spreads them to save registers.
    uint own = part * span + SLICE, words[DEPTH][RAW_WORDS(X_TYPE)];
    FETCH_MANY(X_TYPE, x, size, DEPTH, START, words)
    while (own < end) {
        EACH(k, DEPTH) {
            CUT(X_TYPE, START(k), words[k])
            EACH(lane, LANES) scans[lane] = scanned(scans[lane], LANE(X_TYPE, words[k], lane), TURN(k));
        }
        own += to_uint(SLICES * DEPTH);
        if (own < end) { FETCH_MANY(X_TYPE, x, size, DEPTH, START, words) }
    }
    EACH(lane, LANES) LEAVE(lane, part_found(scans[lane], dim));

    EACH_COLUMN(column, best, {
        vector = first + column / LANES;
        uint line = LINE_OF(vector);
        uint within = (vector - line * across) * LANES + column % LANES;
        if (vector < vectors && within < LINE_LENGTH) WRITE_BEST(to_index(line) * inner + within, parts, part, best);
    })
}
