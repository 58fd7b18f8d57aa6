// A search along an axis that is not contiguous. A team owns a vector of neighbouring outputs where
// they are ALIGNED, and else one. Teams have one thread unless there are too few outputs to go round.
#include "../prelude/lanes.h"

#ifdef ALIGNED
#define WIDTH LANES
#else
#define WIDTH 1u
#endif
#define TEAM_SLOTS to_int(WIDTH)
#include "best.h"

#ifdef NC4HW4
// Where the element with this logical index lies in [channels / 4][batch][area][4].
FUNCTION Index packed_place(Index logical, Index batch, Index channels, Index area) {
    Index channel = logical / area % channels, image = logical / area / channels;
    return ((channel / 4u * batch + image) * area + logical % area) * 4u + channel % 4u;
}
#endif

// `stride` is from one element of the axis to the next; over packed CHANNELS, from block to block.
KERNEL(argmax_columns, INPUT(0, x, X_TYPE) OUTPUT(1, y, i32),
       VALUE(uint, outputs) AND VALUE(uint, inner) AND VALUE(uint, stride) AND VALUE(uint, batch) AND
       VALUE(uint, channels) AND VALUE(uint, area) AND VALUE(uint, dim)) {
    TEAM_MEMORY
    Index place = min(TEAM_ID * WIDTH, to_index(outputs - WIDTH));
    Index start = place / inner * dim * inner + place % inner;
#ifdef NC4HW4
    start = packed_place(start, batch, channels, area);
#endif
#ifdef CHANNELS
#define PLACE(along) (start + to_index(along) / 4u * stride + (along) % 4u)
#else
#define PLACE(along) (start + to_index(along) * stride)
#endif

    // Past the end the last element is read again, which changes nothing and needs no branch.
#define ALONG(k) min(own + (k) * to_uint(TEAM), dim - 1u)
    float best[WIDTH];
    uint index[WIDTH];
    EACH(lane, WIDTH) best[lane] = WEAKEST, index[lane] = MEMBER;
    for (uint own = MEMBER; own < dim; own += to_uint(TEAM * DEPTH)) {
        Lanes loaded[DEPTH];
#ifdef ALIGNED
        EACH(k, DEPTH) loaded[k] = unpack(LOAD16(x, PLACE(ALONG(k)) / LANES));
#else
        EACH(k, DEPTH) loaded[k].at[0] = GET(X_TYPE, x, PLACE(ALONG(k)));
#endif
        EACH(k, DEPTH) EACH(lane, WIDTH) {
            float value = SIGNED(loaded[k].at[lane]);
            if (beats(value, best[lane])) best[lane] = value, index[lane] = ALONG(k);
        }
    }
    EACH(lane, WIDTH) index[lane] = answer(TEAM_MERGE(part_of(key_of(best[lane]), index[lane]), lane));

    if (MEMBER == 0u && TEAM_ID * WIDTH < outputs) {
#ifdef ALIGNED
        EACH(four, WIDTH / 4u) {
            uint at = 4u * four;
            STORE16(y, place / 4u + four, words4(index[at], index[at + 1u], index[at + 2u], index[at + 3u]));
        }
#else
        STORE4(y, place, index[0]);
#endif
    }
}
