#version 450
// A thread takes one row of a storage image, and writes its index to an image of integers.
layout(local_size_x = 16) in;
layout(binding = 0, FORMAT) readonly uniform image2D x;
layout(binding = 1, r32i) writeonly uniform iimage2D y;
layout(push_constant) uniform Sizes { int rows, texels, propagate; };

void main() {
    int row = int(gl_GlobalInvocationID.x), winner = -1;
    if (row >= rows) return;
    float best = 0;
    for (int t = 0; t < texels; t++) {
        vec4 values = imageLoad(x, ivec2(t, row));
        for (int lane = 0; lane < 4; lane++) {
            float value = values[lane];
            if (isnan(value) ? propagate != 0 && !isnan(best) : winner < 0 || value > best) {
                best = value;
                winner = 4 * t + lane;
            }
        }
    }
    imageStore(y, ivec2(0, row), ivec4(max(winner, 0)));
}
