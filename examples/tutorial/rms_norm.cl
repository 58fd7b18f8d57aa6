// RMS norm with a weight. A work group owns one row. docs/tutorial.md finds its bug.
__kernel void rms_norm(__global const float *x, __global const float *gamma, __global float *y,
                       const int cols, const float eps) {
    __local float partial[LOCAL_SIZE];
    const int lane = get_local_id(0);
    x += get_group_id(0) * cols;
    y += get_group_id(0) * cols;

    float squares = 0.0f;
    for (int quad = lane; quad < cols / 4; quad += LOCAL_SIZE) {
        const float4 values = vload4(quad, x);
        squares += dot(values, values);
    }
    partial[lane] = squares;
    for (int step = LOCAL_SIZE / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) partial[lane] += partial[lane + step];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const float scale = rsqrt(partial[0] / cols + eps);
    for (int c = lane; c < cols; c += LOCAL_SIZE) y[c] = x[c] * scale * gamma[c];
}
