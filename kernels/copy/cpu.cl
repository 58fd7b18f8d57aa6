// A work-item copies one long stretch.
#include "../prelude/cpu.h"

__kernel void copy_cpu(__global const uint* restrict x, __global uint* restrict y, long size, long share) {
    long first = get_global_id(0) * share, length = min(share, size - first);
    EACH_VECTOR(at, length,
        PREFETCH(x + first + at, AHEAD);
        STORE(f32, y + first + at, LOAD(f32, x + first + at));)
}
