#version 450
// A thread for each output. Takes SiLU and the tanh form of GELU, in every split.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Up { float up[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint rows, cols, is_gelu, swapped, interleaved, separate; };

float sigmoid(float t) { return 1 / (1 + exp(-t)); }

void main() {
    uint at = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * 64 + gl_LocalInvocationID.x;
    if (at >= rows * cols) return;
    uint first = interleaved != 0 ? 2 * at : at / cols * 2 * cols + at % cols;
    uint second = first + (interleaved != 0 ? 1 : cols);
    float gate = x[separate != 0 ? at : swapped != 0 ? second : first];
    float value = separate != 0 ? up[at] : x[swapped != 0 ? first : second];
    float slope = is_gelu != 0 ? 1.5957691 * (1 + 0.044715 * gate * gate) : 1.0;
    y[at] = gate * sigmoid(slope * gate) * value;
}
