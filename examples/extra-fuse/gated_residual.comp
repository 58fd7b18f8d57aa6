#version 450
// A residual with a gain for each column, and its leaky ReLU. One thread owns one element.
layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;

layout(binding = 0) writeonly buffer Sum { float sum[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 2) readonly buffer X { float x[]; };
layout(binding = 3) readonly buffer R { float r[]; };
layout(binding = 4) readonly buffer Gain { float gain[]; };
layout(binding = 6) uniform Sizes { int cols; int rows; };
layout(binding = 7) readonly buffer Slope { float slope; };

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    if (at.x >= cols || at.y >= rows) return;
    int i = at.y * cols + at.x;
    float total = x[i] * gain[at.x] + r[i];
    sum[i] = total;
    y[i] = total > 0.0 ? total : total * slope;
}
