#version 450
// A work group takes rows in strides of the grid. Constants 0 to 2 are the shader's own, and the
// size of its group and of its shared memory comes from constant 233.
#include <scale.glsl>

layout(local_size_x_id = 233) in;
layout(constant_id = 0) const bool RMS = false;
layout(constant_id = 1) const bool AFFINE = false;
layout(constant_id = 2) const float EPS = 1e-5;
layout(binding = 0) readonly buffer X { STORED x[]; };
layout(binding = 1) readonly buffer Gamma { STORED gamma[]; };
layout(binding = 2) readonly buffer Beta { STORED beta[]; };
layout(binding = 3) writeonly buffer Y { STORED y[]; };
layout(push_constant) uniform Sizes { uint rows, cols; };

const uint L = gl_WorkGroupSize.x;
shared float partial[L];

float group_sum(float value) {
    barrier();
    partial[gl_LocalInvocationID.x] = value;
    barrier();
    float total = 0;
    for (uint t = 0; t < L; t++) total += partial[t];
    return total;
}

void main() {
    uint t = gl_LocalInvocationID.x;
    for (uint row = gl_WorkGroupID.x; row < rows; row += gl_NumWorkGroups.x) {
        uint start = row * cols;
        float total = 0, squares = 0, mean = 0;
        for (uint c = t; c < cols; c += L) total += float(x[start + c]);
        if (!RMS) mean = group_sum(total) / cols;
        for (uint c = t; c < cols; c += L) {
            float d = float(x[start + c]) - mean;
            squares += d * d;
        }
        float scale = scale_of(group_sum(squares) / cols, EPS);
        for (uint c = t; c < cols; c += L) {
            float value = (float(x[start + c]) - mean) * scale;
            y[start + c] = STORED(AFFINE ? value * float(gamma[c]) + float(beta[c]) : value);
        }
    }
}
