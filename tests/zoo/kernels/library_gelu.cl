// A work-item takes four columns of a row, and calls the language's own erf and tanh.
#include "storage.h"

float gelu(float v, int use_tanh) {
    if (use_tanh) return 0.5f * v * (1 + tanh(0.7978845608f * (v + 0.044715f * v * v * v)));
    return 0.5f * v * (1 + erf(v * 0.7071067812f));
}

__kernel void gate(__global STORED *x, __global const STORED *bias, __global STORED *y, int cols,
                   int has_bias, int use_tanh) {
    int row = get_global_id(1), first = get_global_id(0) * 4, second_half = cols;
    for (int c = first; c < min(first + 4, cols); c++) {
        float left = LOAD(x, row * 2 * cols + c);
        float right = LOAD(x, row * 2 * cols + second_half + c);
        if (has_bias) {
            left += LOAD(bias, c);
            right += LOAD(bias, cols + c);
        }
        STORE(y, row * cols + c, left * gelu(right, use_tanh));
    }
}
