#version 450
// y = left * gelu(right). A thread owns one column, and takes rows in strides of the grid, since a
// device may allow only 65,535 groups a dimension.
#extension GL_GOOGLE_include_directive : require

#ifdef HALF
#extension GL_EXT_shader_16bit_storage : require
#define STORED float16_t
#else
#define STORED float
#endif

#include "gelu.glsl"

layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Input { STORED x[]; };
layout(binding = 1) writeonly buffer Output { STORED y[]; };
#ifdef BIAS
layout(binding = 2) readonly buffer Bias { STORED bias[]; };
#endif
layout(push_constant) uniform Sizes { uint rows, cols; };

void main() {
    const uint col = gl_GlobalInvocationID.x;
    if (col >= cols) return;
    for (uint row = gl_WorkGroupID.y; row < rows; row += gl_NumWorkGroups.y) {
        float left = float(x[2 * row * cols + col]);
        float right = float(x[(2 * row + 1) * cols + col]);
#ifdef BIAS
        left += float(bias[col]);
        right += float(bias[cols + col]);
#endif
        y[row * cols + col] = STORED(left * gelu(right));
    }
}
