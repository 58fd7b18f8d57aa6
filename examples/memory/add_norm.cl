// Adds a residual and takes the RMS norm, in place: `residual` becomes the sum, and `x` the result.
// A work group owns one row, and each work-item reads only the columns that it writes.

// LOCAL_SIZE is a power of two.
float group_sum(float value, __local float *partial) {
    const int id = get_local_id(0);
    partial[id] = value;
    for (int reach = LOCAL_SIZE / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < reach) partial[id] += partial[id + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return partial[0];
}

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
