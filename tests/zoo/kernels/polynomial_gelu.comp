#version 450
// A thread takes elements in strides of the grid. GLSL has no erf, and its tanh may overflow, so
// both forms are built from exp: erf by Abramowitz and Stegun's formula 7.1.26.
#extension GL_GOOGLE_include_directive : require
#include "storage.glsl"

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { STORED x[]; };
layout(binding = 1) writeonly buffer Y { STORED y[]; };
layout(push_constant) uniform Sizes { uint rows, cols, use_tanh; };

float erf_gate(float v) {
    float z = abs(v) * 0.7071067812, t = 1 / (1 + 0.3275911 * z);
    float series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    float tail = 0.5 * t * series * exp(-z * z);
    return v < 0 ? tail : 1 - tail;
}

float tanh_gate(float v) {
    float t = clamp(0.7978845608 * (v + 0.044715 * v * v * v), -30, 30), e = exp(2 * t);
    return e / (1 + e);
}

void main() {
    for (uint i = gl_GlobalInvocationID.x; i < rows * cols; i += gl_NumWorkGroups.x * 64) {
        uint at = i / cols * 2 * cols + i % cols;
        float left = float(x[at]), right = float(x[at + cols]);
        y[i] = STORED(left * right * (use_tanh != 0 ? tanh_gate(right) : erf_gate(right)));
    }
}
