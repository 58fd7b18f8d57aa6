// Unpacks eight 4-bit weights from each word. One thread owns one weight.
#include <hip/hip_runtime.h>

extern "C" __global__ void dequantise(const unsigned* packed, const float* scale, float* y, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const int weight = (packed[i / 8] >> (4 * (i % 8))) & 15;
    y[i] = (weight - 8) * scale[i / 32];
}
