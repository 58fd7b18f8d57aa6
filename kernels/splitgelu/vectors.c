// The output is one flat run of aligned vectors, whatever the width of a row. A thread's HELD vectors
// lie a `stride` of whole rows apart, so they have the same columns and share their bias.
// Unless the rows are ALIGNED, a vector gathers its elements one by one, and the cache joins those loads.
// A vector of eight does so only near a row's end, and is otherwise cut out of two aligned ones.
#include "../prelude/unaligned.h"
#include "../prelude/divisor.h"
#include "../prelude/gelu.h"

// The manifest defines FORM as a number, or as `form`, the argument with which one program serves all four.
#define BIASED ((to_uint(FORM) & 1u) != 0u)
#define TANH ((to_uint(FORM) & 2u) != 0u)
#define VECTOR(k) (own + (k) * stride)
// Past the end the last elements are read again, which keeps the loads free of branches.
#define AT(k, side, count) (min(at + (k) * 2u * LANES * stride, 2u * size - cols - (count)) + (side) * cols)
#define RAW_LANES (RAW_WORDS(X_TYPE) / WORDS(X_TYPE) * LANES)
#define DECODED(type, at, raw, values) { CUT(type, at, raw) EACH(lane, LANES) values[lane] = LANE(type, raw, lane); }

KERNEL(splitgelu_vectors, INPUT(0, x, X_TYPE) INPUT(1, bias, BIAS_TYPE) OUTPUT(2, y, Y_TYPE),
       VALUE(Index, size) AND VALUE(Index, stride) AND VALUE(Divisor, width) AND VALUE(uint, form)) {
    uint cols = width.size;
    Index own = GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID;
    Index column = own * LANES - quotient(own * LANES, width) * cols, at = 2u * own * LANES - column;

#if defined(AHEAD) && defined(PREFETCH16)
    // Single elements keep few bytes in flight, so the first threads each ask the cache for a line that lies AHEAD.
    EACH(k, HELD) {
        Index first = (VECTOR(k) - LOCAL_ID) * LANES, ahead = first + LOCAL_ID * 64u / BYTES(X_TYPE) + AHEAD / HELD;
        if (LOCAL_ID < LOCAL_SIZE * LANES * BYTES(X_TYPE) / 64u && ahead < min(size, (k + 1u) * stride * LANES))
            PREFETCH16(x, ahead / (8u / BYTES(X_TYPE)));
    }
#endif
    float halves[HELD][2][LANE_COUNT], biases[2][LANE_COUNT];
#ifndef ALIGNED
    if (LANES < 8u || column + 2u * LANES > cols) EACH(lane, LANES) {
        EACH(k, HELD) EACH(side, 2) halves[k][side][lane] = GET(X_TYPE, x, AT(k, side, 1u));
        EACH(side, 2) biases[side][lane] = GET(BIAS_TYPE, bias, column + side * cols);
        at++, column++;
        if (column == cols) at += cols, column = 0u;
    } else
#endif
    {
        uint words[HELD][2][RAW_WORDS(X_TYPE)], bias_words[2][RAW_WORDS(BIAS_TYPE)];
        EACH(k, HELD) EACH(side, 2) FETCH(X_TYPE, x, AT(k, side, RAW_LANES), words[k][side])
        if (BIASED) EACH(side, 2) FETCH(BIAS_TYPE, bias, column + side * cols, bias_words[side])
        EACH(k, HELD) EACH(side, 2) DECODED(X_TYPE, at + side * cols, words[k][side], halves[k][side])
        if (BIASED) EACH(side, 2) DECODED(BIAS_TYPE, column + side * cols, bias_words[side], biases[side])
    }
    EACH(k, HELD) {
        if (BIASED) EACH(side, 2) EACH(lane, LANES) halves[k][side][lane] += biases[side][lane];
        if (TANH) EACH(lane, LANES) halves[k][0][lane] *= gelu_tanh_f32(halves[k][1][lane]);
        else EACH(lane, LANES) halves[k][0][lane] *= gelu_f32(halves[k][1][lane]);
        if (own < stride && VECTOR(k) < size / LANES) WRITE(Y_TYPE, y, VECTOR(k), halves[k][0])
    }
#ifndef ALIGNED
    // The first threads each take one of the elements behind the last whole vector.
    if (own < size % LANES) {
        Index place = size / LANES * LANES + own;
        column = place - quotient(place, width) * cols;
        float pair[2];
        EACH(side, 2) pair[side] = GET(X_TYPE, x, 2u * place - column + side * cols);
        if (BIASED) EACH(side, 2) pair[side] += GET(BIAS_TYPE, bias, column + side * cols);
        PUT(Y_TYPE, y, place, pair[0] * (TANH ? gelu_tanh_f32(pair[1]) : gelu_f32(pair[1])));
    }
#endif
}
