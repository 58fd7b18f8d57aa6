// A work-item copies one long stretch.
#define F32
#include "../common/cpu.h"

__kernel void copy_cpu(__global const Stored* restrict x, __global Stored* restrict y, long size, long share) {
    long first = get_global_id(0) * share, length = min(share, size - first);
    EACH_VECTOR(at, length,
        PREFETCH(x + first + at, AHEAD);
        store(y + first + at, load(x + first + at, count), count);)
}
