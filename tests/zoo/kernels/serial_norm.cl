// One work-item a row, summed from left to right.
#include "storage.h"

float2 two_pass(__global const STORED *x, int cols) {
    float mean = 0, squares = 0;
    for (int c = 0; c < cols; c++) mean += LOAD(x, c);
    mean /= cols;
    for (int c = 0; c < cols; c++) squares += (LOAD(x, c) - mean) * (LOAD(x, c) - mean);
    return (float2)(mean, squares / cols);
}

float2 welford(__global const STORED *x, int cols) {
    float mean = 0, squares = 0;
    for (int c = 0; c < cols; c++) {
        float step = LOAD(x, c) - mean;
        mean += step / (c + 1);
        squares += step * (LOAD(x, c) - mean);
    }
    return (float2)(mean, squares / cols);
}

__kernel void norm(__global const STORED *x, __global const STORED *gamma,
                   __global const STORED *beta, __global STORED *y, int rows, int cols, float eps) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float2 moments = two_pass(x + row * cols, cols);
    float mean = moments.x, deviation = sqrt(moments.y + eps);
    for (int c = 0; c < cols; c++) {
        float z = (LOAD(x, row * cols + c) - mean) / deviation;
        STORE(y, row * cols + c, z * LOAD(gamma, c) + LOAD(beta, c));
    }
}
