// Softmax of scaled rows. One work group owns one row, and its size is a power of two.
float across_group(float value, __local float* shared, bool is_max) {
    const int thread = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[thread] = value;
    for (int step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < step) {
            const float a = shared[thread], b = shared[thread + step];
            shared[thread] = is_max ? fmax(a, b) : a + b;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[0];
}

__kernel void softmax(__global const float* x, __global float* y, int cols, float scale) {
    __local float shared[256];
    const int first = get_local_id(0), stride = get_local_size(0);
    x += get_group_id(0) * cols;
    y += get_group_id(0) * cols;

    float top = -INFINITY, total = 0.0f;
    for (int i = first; i < cols; i += stride) top = fmax(top, x[i] * scale);
    top = across_group(top, shared, true);
    for (int i = first; i < cols; i += stride) total += exp(x[i] * scale - top);
    total = across_group(total, shared, false);
    for (int i = first; i < cols; i += stride) y[i] = exp(x[i] * scale - top) / total;
}
