#version 450
// One pass of a sum along rows. A thread owns one sum of up to FAN_IN neighbouring values.
#include "grid.glsl"

layout(constant_id = 0) const uint FAN_IN = 4;
layout(constant_id = 1) const bool SQUARE = false;
layout(binding = 0) readonly buffer Values { STORED values[]; };
layout(binding = 1) writeonly buffer Sums { float sums[]; };
layout(push_constant) uniform Sizes { uint rows, width, next_width; };

void main() {
    const uint at = thread_index(), row = at / next_width, first = at % next_width * FAN_IN;
    if (row >= rows) return;
    float sum = 0;
    for (uint col = first; col < min(first + FAN_IN, width); col++) {
        const float value = values[row * width + col];
        sum += SQUARE ? value * value : value;
    }
    sums[at] = sum;
}
