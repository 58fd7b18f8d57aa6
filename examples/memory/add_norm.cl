// Adds a residual and takes the RMS norm, in place: `residual` becomes the sum, and `x` the result.
// A work group owns one row, and each work-item reads only the columns that it writes.
#include "../opencl/group_sum.h"

__kernel void add_norm(__global float *x, __global float *residual, __global const float *gamma,
                       const int cols, const float eps) {
    __local float partial[LOCAL_SIZE];
    x += get_group_id(0) * cols;
    residual += get_group_id(0) * cols;

    float squares = 0.0f;
    for (int c = get_local_id(0); c < cols; c += LOCAL_SIZE) {
        residual[c] += x[c];
        squares += residual[c] * residual[c];
    }
    const float scale = rsqrt(group_sum(squares, partial) / cols + eps);
    for (int c = get_local_id(0); c < cols; c += LOCAL_SIZE) x[c] = residual[c] * scale * gamma[c];
}
