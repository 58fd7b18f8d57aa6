// The RMS norm of rows that lie a pitch apart. A caller may pass one tensor as both x and y.
// A block owns one row, and each thread reads only the columns that it writes.
#include <hip/hip_runtime.h>

extern "C" __global__ void pitched_norm(const float *x, float *y, long long x_pitch,
                                        long long y_pitch, int cols, float eps) {
    __shared__ float partial[BLOCK];
    x += blockIdx.x * x_pitch;
    y += blockIdx.x * y_pitch;

    float squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += BLOCK) squares += x[c] * x[c];
    partial[threadIdx.x] = squares;
    __syncthreads();
    for (int reach = BLOCK / 2; reach > 0; reach /= 2) {
        if (threadIdx.x < reach) partial[threadIdx.x] += partial[threadIdx.x + reach];
        __syncthreads();
    }

    const float scale = rsqrtf(partial[0] / cols + eps);
    for (int c = threadIdx.x; c < cols; c += BLOCK) y[c] = x[c] * scale;
}
