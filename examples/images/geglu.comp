#version 450
// A thread takes one texel of y, which is four columns of a row. Its two inputs lie half a row
// apart in x, which it reads through a sampler.
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(binding = 0) uniform sampler2D x;
layout(binding = 1, FORMAT) writeonly uniform image2D y;

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(y);
    if (any(greaterThanEqual(at, size))) return;
    vec4 left = texelFetch(x, at, 0), right = texelFetch(x, at + ivec2(size.x, 0), 0);
    vec4 inner = 0.7978845608 * (right + 0.044715 * right * right * right);
    vec4 e = exp(2 * clamp(inner, -30, 30));
    imageStore(y, at, left * right * (e / (1 + e)));
}
