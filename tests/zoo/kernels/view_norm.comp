#version 450
// An RMS norm of views with up to three axes, each with a stride of its own. One thread a row.
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes {
    uint rows, height, cols;
    uint x_start, x_plane, x_row, x_col;
    uint y_start, y_plane, y_row;
    float eps;
};

void main() {
    uint row = gl_GlobalInvocationID.x, plane = row / height, line = row % height;
    if (row >= rows) return;
    uint from = x_start + plane * x_plane + line * x_row;
    uint to = y_start + plane * y_plane + line * y_row;
    float squares = 0;
    for (uint c = 0; c < cols; c++) squares += x[from + c * x_col] * x[from + c * x_col];
    float scale = inversesqrt(squares / cols + eps);
    for (uint c = 0; c < cols; ++c) y[to + c] = scale * x[from + c * x_col];
}
