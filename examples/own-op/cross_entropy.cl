// Cross-entropy with label smoothing. A work group owns a row, and its threads take turns along it.

#define REDUCE(value, combine)                                               \
    parts[thread] = value;                                                   \
    for (int apart = LOCAL_SIZE / 2; apart > 0; apart /= 2) {                \
        barrier(CLK_LOCAL_MEM_FENCE);                                        \
        if (thread < apart) parts[thread] = combine(parts[thread], parts[thread + apart]); \
    }                                                                        \
    barrier(CLK_LOCAL_MEM_FENCE);                                            \
    value = parts[0];                                                        \
    barrier(CLK_LOCAL_MEM_FENCE)

#define ADD(a, b) ((a) + (b))

__kernel void cross_entropy(__global const float* logits, __global const int* labels,
                            __global float* loss, int classes, float smoothing) {
    __local float parts[LOCAL_SIZE];
    size_t row = get_group_id(0);
    int thread = get_local_id(0);
    logits += row * classes;

    float top = -INFINITY, total = 0, exponentials = 0;
    for (int c = thread; c < classes; c += LOCAL_SIZE) top = fmax(top, logits[c]);
    REDUCE(top, fmax);
    for (int c = thread; c < classes; c += LOCAL_SIZE) {
        total += logits[c];
        exponentials += exp(logits[c] - top);
    }
    REDUCE(total, ADD);
    REDUCE(exponentials, ADD);
    if (thread == 0) loss[row] = top + log(exponentials) - mix(logits[labels[row]], total / classes, smoothing);
}
