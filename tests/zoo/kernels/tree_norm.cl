// One work group a row, two passes, a tree in local memory. Takes every field of layernorm.
#include "storage.h"

#define L 32

float group_sum(float value, __local float *partial) {
    int t = get_local_id(0);
    partial[t] = value;
    for (int reach = L / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE); // before each level
        if (t < reach) partial[t] += partial[t + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float total = partial[0];
    barrier(CLK_LOCAL_MEM_FENCE); // before partial is used again
    return total;
}

#define AT(c) (packed ? ((c) / 4 * rows + row) * 4 + (c) % 4 : row * cols + (c))
#define INPUT(c) (LOAD(x, AT(c)) + (residual ? LOAD(r, AT(c)) : 0.0f))

__kernel void norm(__global STORED *x, __global STORED *r, __global STORED *gamma,
                   __global STORED *beta, __global STORED *y, __global STORED *sum, int rows,
                   int cols, float eps, int rms, int affine, int residual, int packed) {
    __local float partial[L];
    int row = get_group_id(0), t = get_local_id(0);

    float total = 0;
    for (int c = t; c < cols; c += L) total += INPUT(c);
    total = group_sum(total, partial);
    float mean = rms ? 0.0f : total / cols;

    float squares = 0;
    for (int c = t; c < cols; c += L) {
        float d = INPUT(c) - mean;
        squares += d * d;
    }
    float variance = group_sum(squares, partial) / cols;
    float scale = rsqrt(variance + eps);

    int padded = packed ? (cols + 3) / 4 * 4 : cols;
    for (int c = t; c < padded; c += L) {
        float value = c < cols ? INPUT(c) : 0.0f, out = 0;
        if (c < cols) {
            out = (value - mean) * scale;
            if (affine) out = out * LOAD(gamma, c) + LOAD(beta, c);
        }
        STORE(y, AT(c), out);
        if (residual) STORE(sum, AT(c), value);
    }
}
