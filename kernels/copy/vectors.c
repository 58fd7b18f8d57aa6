// A group copies one contiguous stretch, HELD vectors a thread, with all loads before the stores.
#include "../prelude/portable.h"

KERNEL(copy_vectors, INPUT(0, x, u32) OUTPUT(1, y, u32), VALUE(uint, vectors)) {
    uint own = GROUP_ID * to_uint(LOCAL_SIZE * HELD) + LOCAL_ID;
    Words4 held[HELD];
    UNROLL for (int k = 0; k < HELD; k++) held[k] = LOAD16(x, min(own + to_uint(k * LOCAL_SIZE), vectors - 1u));
    UNROLL for (int k = 0; k < HELD; k++)
        if (own + to_uint(k * LOCAL_SIZE) < vectors) STORE16(y, own + to_uint(k * LOCAL_SIZE), held[k]);
}
