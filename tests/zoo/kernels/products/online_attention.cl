// A thread for each query, with an online softmax over each of two halves of the keys.
#include "../storage.h"

__kernel void attend(__global const STORED* q, __global const STORED* k, __global const STORED* v,
                     __global const STORED* mask, __global STORED* y, int heads, int kv_heads, int queries,
                     int keys, int dim, int causal, int past, int has_mask, float scale) {
    long row = get_global_id(0), query = row % queries, head = row / queries % heads;
    long kv_head = row / queries / heads * kv_heads + head / (heads / kv_heads);
    int seen = causal ? min(keys, (int)query + past + 1) : keys;
    float sums[2][600], largest[2], total[2];
    for (int part = 0; part < 2; part++) {
        largest[part] = -FLT_MAX / 2, total[part] = 0;
        for (int d = 0; d < dim; d++) sums[part][d] = 0;
        for (int key = part * seen / 2; key < (part + 1) * seen / 2; key++) {
            long at = (kv_head * keys + key) * dim;
            float score = 0;
            for (int d = 0; d < dim; d++) score += LOAD(q, row * dim + d) * LOAD(k, at + d);
            score = score * scale + (has_mask ? LOAD(mask, query * keys + key) : 0);
            float most = fmax(largest[part], score);
            float shrink = exp(largest[part] - most), weight = exp(score - most);
            largest[part] = most, total[part] = total[part] * shrink + weight;
            for (int d = 0; d < dim; d++) sums[part][d] = sums[part][d] * shrink + weight * LOAD(v, at + d);
        }
    }
    float top = fmax(largest[0], largest[1]), first = exp(largest[0] - top), second = exp(largest[1] - top);
    for (int d = 0; d < dim; d++)
        STORE(y, row * dim + d, (sums[0][d] * first + sums[1][d] * second) / (total[0] * first + total[1] * second));
}
