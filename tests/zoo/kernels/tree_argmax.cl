// One work group an output, a tree in local memory. nc4hw4 over its channels only.
#include "storage.h"

#define L 16
#define NONE INT_MAX

typedef struct { float value; int index; } Entry;

Entry better(Entry a, Entry b) {
    if (b.index == NONE) return a;
    if (a.index == NONE || b.value > a.value) return b;
    return b.value == a.value && b.index < a.index ? b : a;
}

__kernel void find(__global const STORED *x, __global int *y, int outputs, int dim, int inner,
                   float sign, int packed) {
    __local Entry partial[L];
    int out = get_group_id(0), t = get_local_id(0);
    Entry best = {0, NONE};
    for (int d = t; d < dim; d += L) {
        int at = packed ? (d / 4 * outputs + out) * 4 + d % 4
                        : (out / inner * dim + d) * inner + out % inner;
        Entry entry = {sign * LOAD(x, at), d};
        if (!isnan(entry.value)) best = better(best, entry);
    }
    partial[t] = best;
    for (int reach = L / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (t < reach) partial[t] = better(partial[t], partial[t + reach]);
    }
    if (t == 0) y[out] = partial[0].index == NONE ? 0 : partial[0].index;
}
