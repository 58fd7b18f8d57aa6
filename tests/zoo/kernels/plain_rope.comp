#version 450
// A thread for each pair, which works its angle out by a power.
#include "storage.glsl"

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Positions { int positions[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint tokens, heads, dim, pairs, interleaved; float theta; };

void main() {
    uint thread = gl_GlobalInvocationID.x, head = thread / (dim / 2), pair = thread % (dim / 2);
    if (head >= tokens * heads) return;
    bool neighbours = interleaved != 0 || pair >= pairs;
    uint first = head * dim + (neighbours ? 2 * pair : pair), second = first + (neighbours ? 1 : pairs);
    float a = x[first], b = x[second];
    if (pair >= pairs) {
        y[first] = a, y[second] = b;
        return;
    }
    float position = positions[head / heads], frequency = 1 / pow(theta, float(pair) / pairs);
    float c = cos(position * frequency), s = sin(position * frequency);
    y[first] = a * c - b * s, y[second] = b * c + a * s;
}
