#version 450
// A work group takes rows in strides of the grid, and sums within subgroups, then across them.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "storage.glsl"

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { STORED x[]; };
layout(binding = 1) readonly buffer Gamma { STORED gamma[]; };
layout(binding = 2) readonly buffer Beta { STORED beta[]; };
layout(binding = 3) writeonly buffer Y { STORED y[]; };
layout(push_constant) uniform Sizes { uint rows, cols; float eps; uint rms; };

shared float partial[64];

float group_sum(float value) {
    value = subgroupAdd(value);
    barrier();
    if (subgroupElect()) partial[gl_SubgroupID] = value;
    barrier();
    float total = 0;
    for (uint s = 0; s < gl_NumSubgroups; s++) total += partial[s];
    return total;
}

void main() {
    uint t = gl_LocalInvocationID.x;
    for (uint row = gl_WorkGroupID.x; row < rows; row += gl_NumWorkGroups.x) {
        uint start = row * cols;
        float total = 0, squares = 0, mean = 0;
        for (uint c = t; c < cols; c += 64) total += float(x[start + c]);
        if (rms == 0) mean = group_sum(total) / cols;
        for (uint c = t; c < cols; c += 64) {
            float d = float(x[start + c]) - mean;
            squares += d * d;
        }
        float scale = inversesqrt(group_sum(squares) / cols + eps);
        for (uint c = t; c < cols; c += 64)
            y[start + c] = STORED((float(x[start + c]) - mean) * scale * float(gamma[c]) + float(beta[c]));
    }
}
