// The sum of `value` over the work group, for every work-item. LOCAL_SIZE is a power of two.
float group_sum(float value, __local float *partial) {
    const int id = get_local_id(0);
    partial[id] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = LOCAL_SIZE / 2; reach > 0; reach /= 2) {
        if (id < reach) partial[id] += partial[id + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const float total = partial[0];
    // The next call overwrites partial[0], so everyone must have read it by then.
    barrier(CLK_LOCAL_MEM_FENCE);
    return total;
}
