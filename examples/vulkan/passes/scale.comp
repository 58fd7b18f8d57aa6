#version 450
// Scales each row by its root mean square. A thread owns one element.
#include "grid.glsl"

layout(constant_id = 0) const float EPS = 1e-5;
layout(binding = 0) readonly buffer Input { STORED x[]; };
layout(binding = 1) readonly buffer Squares { float squares[]; };
layout(binding = 2) writeonly buffer Output { STORED y[]; };
layout(push_constant) uniform Sizes { uint rows, cols; };

void main() {
    const uint at = thread_index(), row = at / cols;
    if (row < rows) y[at] = x[at] * inversesqrt(squares[row] / cols + EPS);
}
