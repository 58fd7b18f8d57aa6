// The output is one flat run of aligned vectors, HELD to a thread, whatever the width of a row.
// Only a vector that spans two rows gathers its elements one by one.
#include "../prelude/lanes.h"
#define REAL float
#include "../prelude/gelu.h"

#ifdef OWN_BIAS_TYPE
#define READ_BIAS(column, lanes) READ_FROM(BIAS_TYPE, bias, column, lanes.at)
#else
#define READ_BIAS(column, lanes) lanes = unpack(LOAD_FROM(bias, column, 2u * cols));
#endif

KERNEL(splitgelu_vectors, INPUT(0, x, X_TYPE) INPUT(1, bias, BIAS_TYPE) OUTPUT(2, y, Y_TYPE),
       VALUE(uint, rows) AND VALUE(uint, cols)) {
    Index size = to_index(rows) * cols;
    Index own = GROUP_ID * to_uint(LOCAL_SIZE * HELD) + LOCAL_ID, last = (size - 1u) / LANES;
#define VECTOR(k) (own + (k) * to_uint(LOCAL_SIZE))

    // A thread past the end repeats the last vector's loads, which keeps them free of branches.
    Lanes left[HELD], right[HELD];
    EACH(k, HELD) {
        Index place = min(VECTOR(k), last) * LANES, column = place % cols, at = 2u * place - column;
#ifndef ALIGNED
        if (column + LANES > cols) {
            left[k] = right[k] = unpack(NO_WORDS);
            EACH(lane, LANES) if (place + lane < size) {
                left[k].at[lane] = GET(X_TYPE, x, at), right[k].at[lane] = GET(X_TYPE, x, at + cols);
#ifdef BIAS
                left[k].at[lane] += GET(BIAS_TYPE, bias, column);
                right[k].at[lane] += GET(BIAS_TYPE, bias, column + cols);
#endif
                at++, column++;
                if (column == cols) at += cols, column = 0u;
            }
        } else
#endif
        {
            left[k] = unpack(LOAD_FROM(x, at, 2u * size));
            right[k] = unpack(LOAD_FROM(x, at + cols, 2u * size));
#ifdef BIAS
            Lanes left_bias, right_bias;
            READ_BIAS(column, left_bias)
            READ_BIAS(column + cols, right_bias)
            left[k] = added(left[k], left_bias), right[k] = added(right[k], right_bias);
#endif
        }
    }
    EACH(k, HELD) {
        Lanes result;
        EACH(lane, LANES) result.at[lane] = left[k].at[lane] * GELU(right[k].at[lane]);
        if (VECTOR(k) < size / LANES) WRITE(Y_TYPE, y, VECTOR(k), result.at)
#ifndef ALIGNED
        if (VECTOR(k) == size / LANES)
            EACH(lane, LANES) if (lane < size % LANES) PUT(Y_TYPE, y, VECTOR(k) * LANES + lane, result.at[lane]);
#endif
    }
}
