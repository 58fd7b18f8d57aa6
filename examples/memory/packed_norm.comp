#version 450
// The RMS norm of rows that are packed four to a vector. A work group owns one pack of rows.
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Input { vec4 x[]; };
layout(binding = 1) writeonly buffer Output { vec4 y[]; };
layout(push_constant) uniform Sizes { uint cols; float eps; };

shared vec4 partial[32];

void main() {
    const uint own = gl_LocalInvocationID.x, start = gl_WorkGroupID.x * cols;

    vec4 squares = vec4(0);
    for (uint c = own; c < cols; c += 32) squares += x[start + c] * x[start + c];
    partial[own] = squares;
    barrier();
    for (uint reach = 16; reach > 0; reach /= 2) {
        if (own < reach) partial[own] += partial[own + reach];
        barrier();
    }

    const vec4 scale = inversesqrt(partial[0] / cols + eps);
    for (uint c = own; c < cols; c += 32) y[start + c] = x[start + c] * scale;
}
