// Layer normalisation. A work group owns one row; work-item i owns columns i, i + LOCAL_SIZE, ...
#include "group_sum.h"

__kernel void row_norm(__global const float *x, __global float *y,
#ifdef AFFINE
                       __global const float *gamma, __global const float *beta,
#endif
                       const int cols, const float eps) {
    __local float partial[LOCAL_SIZE];
    const int first = get_local_id(0);
    x += get_global_id(1) * cols;
    y += get_global_id(1) * cols;

    float mean = 0.0f;
#ifndef RMS
    for (int c = first; c < cols; c += LOCAL_SIZE) mean += x[c];
    mean = group_sum(mean, partial) / cols;
#endif

    // A second pass, because mean(x * x) - mean * mean cancels when the mean is large.
    float squares = 0.0f;
    for (int c = first; c < cols; c += LOCAL_SIZE) squares += (x[c] - mean) * (x[c] - mean);
    const float scale = rsqrt(group_sum(squares, partial) / cols + eps);

    for (int c = first; c < cols; c += LOCAL_SIZE) {
        float value = (x[c] - mean) * scale;
#ifdef AFFINE
        value = value * gamma[c] + beta[c];
#endif
        y[c] = value;
    }
}
