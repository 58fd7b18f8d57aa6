// Argmax over the last axis in two launches, so that a few very wide rows still fill the device.
// It uses no wave-level call, and so does not depend on the wave size.
#include "candidate.h"

// Block (row, part) owns `span` columns of one row.
extern "C" __global__ void search_parts(const float *x, Candidate *candidates, int dim, int span) {
    __shared__ Candidate partial[BLOCK];
    const size_t row = blockIdx.x;
    const int id = threadIdx.x, start = blockIdx.y * span;

    Candidate best = {0.0f, -1};
    for (int c = start + id; c < dim && c - start < span; c += BLOCK) {
        const float value = x[row * dim + c];
        if (value == value) best = better(best, Candidate{value, c});
    }

    partial[id] = best;
    for (int reach = BLOCK / 2; reach > 0; reach /= 2) {
        __syncthreads();
        if (id < reach) partial[id] = better(partial[id], partial[id + reach]);
    }
    if (id == 0) candidates[row * gridDim.y + blockIdx.y] = partial[0];
}

// A thread owns one row.
extern "C" __global__ void pick_winners(const Candidate *candidates, int *y, int rows, int parts) {
    const size_t row = (size_t)blockIdx.x * BLOCK + threadIdx.x;
    if (row >= (size_t)rows) return;
    Candidate best = {0.0f, -1};
    for (int part = 0; part < parts; part++) best = better(best, candidates[row * parts + part]);
    y[row] = best.index < 0 ? 0 : best.index;
}
