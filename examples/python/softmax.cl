// A work group owns one row. L is its size, a power of two.
float over_group(float value, bool is_max, __local float *partial) {
    const int id = get_local_id(0);
    partial[id] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = L / 2; reach > 0; reach /= 2) {
        if (id < reach) {
            const float own = partial[id], other = partial[id + reach];
            partial[id] = is_max ? fmax(own, other) : own + other;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const float total = partial[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    return total;
}

__kernel void softmax(__global const float *x, __global float *y, const int cols) {
    __local float partial[L];
    const int first = get_local_id(0);
    x += get_global_id(1) * cols;
    y += get_global_id(1) * cols;

    float peak = -INFINITY, sum = 0.0f;
    for (int c = first; c < cols; c += L) peak = fmax(peak, x[c]);
    peak = over_group(peak, true, partial);
    for (int c = first; c < cols; c += L) sum += exp(x[c] - peak);
    sum = over_group(sum, false, partial);
    for (int c = first; c < cols; c += L) y[c] = exp(x[c] - peak) / sum;
}
