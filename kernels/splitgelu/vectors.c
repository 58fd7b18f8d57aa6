// The output is one flat run of aligned vectors, HELD to a thread, whatever the width of a row.
// Only a vector that spans two rows gathers its elements one by one.
#include "../common/lanes.h"
#define REAL float
#include "gate.h"

KERNEL(splitgelu_vectors, INPUT(0, x, DTYPE) INPUT(1, bias, DTYPE) OUTPUT(2, y, DTYPE),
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
                left[k].at[lane] = LOAD_ONE(x, at), right[k].at[lane] = LOAD_ONE(x, at + cols);
#ifdef BIAS
                left[k].at[lane] += LOAD_ONE(bias, column);
                right[k].at[lane] += LOAD_ONE(bias, column + cols);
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
            left[k] = added(left[k], unpack(LOAD_FROM(bias, column, 2u * cols)));
            right[k] = added(right[k], unpack(LOAD_FROM(bias, column + cols, 2u * cols)));
#endif
        }
    }
    EACH(k, HELD) {
        Lanes result;
        EACH(lane, LANES) result.at[lane] = left[k].at[lane] * (right[k].at[lane] * gate(right[k].at[lane]));
        if (VECTOR(k) < size / LANES) STORE16(y, VECTOR(k), pack(result));
#ifndef ALIGNED
        if (VECTOR(k) == size / LANES)
            EACH(lane, LANES) if (lane < size % LANES) STORE_ONE(y, VECTOR(k) * LANES + lane, result.at[lane]);
#endif
    }
}
