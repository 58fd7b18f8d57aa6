// The output is one flat run of aligned vectors, HELD to a thread, whatever the width of a row.
// Only the vectors at a row's end, which may span two rows, gather their elements one by one.
#include "../prelude/unaligned.h"
#include "../prelude/divisor.h"
#include "../prelude/gelu.h"

// The manifest defines FORM as a number, or as `form`, the argument with which one program serves all four.
#define BIASED ((to_uint(FORM) & 1u) != 0u)
#define TANH ((to_uint(FORM) & 2u) != 0u)
#define ELEMENT(at, column) (GET(X_TYPE, x, at) + (BIASED ? GET(BIAS_TYPE, bias, column) : -0.0f))

KERNEL(splitgelu_vectors, INPUT(0, x, X_TYPE) INPUT(1, bias, BIAS_TYPE) OUTPUT(2, y, Y_TYPE),
       VALUE(uint, rows) AND VALUE(Divisor, width) AND VALUE(uint, form)) {
    uint cols = width.size;
    Index size = to_index(rows) * cols;
    Index own = GROUP_ID * to_uint(LOCAL_SIZE * HELD) + LOCAL_ID, last = (size - 1u) / LANES;
#define VECTOR(k) (own + (k) * to_uint(LOCAL_SIZE))

    // Past the end the last elements are read again, which keeps the loads free of branches.
    float left[HELD][LANE_COUNT], right[HELD][LANE_COUNT];
    EACH(k, HELD) {
        Index place = min(VECTOR(k), last) * LANES, column = place - quotient(place, width) * cols;
        Index at = 2u * place - column;
#ifndef ALIGNED
        if (column + 2u * LANES > cols) {
            EACH(lane, LANES) {
                left[k][lane] = ELEMENT(at, column), right[k][lane] = ELEMENT(at + cols, column + cols);
                if (place + lane + 1u < size) at++, column++;
                if (column == cols) at += cols, column = 0u;
            }
        } else
#endif
        {
            uint words[2][RAW_WORDS(X_TYPE)], biases[2][RAW_WORDS(BIAS_TYPE)];
            EACH(side, 2) FETCH(X_TYPE, x, at + side * cols, words[side])
            if (BIASED) EACH(side, 2) FETCH(BIAS_TYPE, bias, column + side * cols, biases[side])
            EACH(side, 2) { CUT(X_TYPE, at + side * cols, words[side]) }
            EACH(lane, LANES) left[k][lane] = LANE(X_TYPE, words[0], lane);
            EACH(lane, LANES) right[k][lane] = LANE(X_TYPE, words[1], lane);
            if (BIASED) {
                EACH(side, 2) { CUT(BIAS_TYPE, column + side * cols, biases[side]) }
                EACH(lane, LANES) left[k][lane] += LANE(BIAS_TYPE, biases[0], lane);
                EACH(lane, LANES) right[k][lane] += LANE(BIAS_TYPE, biases[1], lane);
            }
        }
    }
    EACH(k, HELD) {
        if (TANH) EACH(lane, LANES) left[k][lane] *= gelu_tanh_f32(right[k][lane]);
        else EACH(lane, LANES) left[k][lane] *= gelu_f32(right[k][lane]);
        if (VECTOR(k) < size / LANES) WRITE(Y_TYPE, y, VECTOR(k), left[k])
#ifndef ALIGNED
        if (VECTOR(k) == size / LANES)
            EACH(lane, LANES) if (lane < size % LANES) PUT(Y_TYPE, y, VECTOR(k) * LANES + lane, left[k][lane]);
#endif
    }
}
