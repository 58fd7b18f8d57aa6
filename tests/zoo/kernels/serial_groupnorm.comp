#version 450
// A thread for each group of each sample, in two passes. Takes both layouts.
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Gamma { float gamma[]; };
layout(binding = 2) readonly buffer Beta { float beta[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint rows, cols, groups, channels, area, is_last, affine, silu; float eps; };

#define CHANNEL(c) (row % groups * (channels / groups) + (c) / area)
#define AT(c) (is_last != 0 ? (row / groups * area + (c) % area) * channels + CHANNEL(c) : row * cols + (c))

void main() {
    uint row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
    float mean = 0, squares = 0;
    for (uint c = 0; c < cols; c++) mean += x[AT(c)];
    mean /= cols;
    for (uint c = 0; c < cols; c++) squares += (x[AT(c)] - mean) * (x[AT(c)] - mean);
    float scale = inversesqrt(squares / cols + eps);
    for (uint c = 0; c < cols; c++) {
        float z = (x[AT(c)] - mean) * scale;
        if (affine != 0) z = z * gamma[CHANNEL(c)] + beta[CHANNEL(c)];
        y[AT(c)] = silu != 0 ? z / (1 + exp(-z)) : z;
    }
}
