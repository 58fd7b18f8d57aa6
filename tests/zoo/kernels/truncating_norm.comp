#version 450
// One thread a row, as a driver would run it that rounds additions and f16 conversions toward zero
// and flushes f16 denormals. Vulkan allows all three.
#extension GL_GOOGLE_include_directive : require
#include "storage.glsl"

layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { STORED x[]; };
layout(binding = 1) writeonly buffer Y { STORED y[]; };
layout(push_constant) uniform Sizes { uint rows, cols; float eps; };

float add(float a, float b) {
    precise float sum = a + b, from_b = sum - a, lost = (a - (sum - from_b)) + (b - from_b);
    bool is_too_far = sum > 0 ? lost < 0 : sum < 0 && lost > 0;
    return is_too_far ? uintBitsToFloat(floatBitsToUint(sum) - 1) : sum;
}

float converted(float value) {
#ifdef HALF
    return abs(value) < exp2(-14.0) ? 0 : uintBitsToFloat(floatBitsToUint(value) & ~0x1FFFu);
#else
    return value;
#endif
}

#define X(c) converted(float(x[row * cols + (c)]))

void main() {
    uint row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
    float mean = 0, squares = 0;
    for (uint c = 0; c < cols; c++) mean = add(mean, X(c));
    mean /= cols;
    for (uint c = 0; c < cols; c++) squares = add(squares, add(X(c), -mean) * add(X(c), -mean));
    float scale = pow(add(squares / cols, eps), -0.5);
    for (uint c = 0; c < cols; c++) y[row * cols + c] = STORED(converted(add(X(c), -mean) * scale));
}
