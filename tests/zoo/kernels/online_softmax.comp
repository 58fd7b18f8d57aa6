#version 450
// One pass keeps a running maximum and a sum relative to it. A work group a row merges those.
#define L 8
layout(local_size_x = L) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Mask { float mask[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint rows, cols, queries, masked, causal, is_log; float scale; };

#define HIDDEN uintBitsToFloat(0xFF800000u)
shared vec2 parts[L];

float score(uint row, uint c) {
    uint query = row % queries, past = max(cols, queries) - queries;
    if (causal != 0 && c > query + past) return HIDDEN;
    return x[row * cols + c] * scale + (masked != 0 ? mask[query * cols + c] : 0.0);
}

float weight(float own, float top) { return own == top ? 1.0 : exp(own - top); }

vec2 joined(vec2 a, vec2 b) {
    float top = max(a.x, b.x);
    return vec2(top, a.y * weight(a.x, top) + b.y * weight(b.x, top));
}

void main() {
    uint row = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, t = gl_LocalInvocationID.x;
    if (row >= rows) return;
    vec2 own = vec2(HIDDEN, 0);
    for (uint c = t; c < cols; c += L) own = joined(own, vec2(score(row, c), 1));
    parts[t] = own;
    barrier();
    vec2 whole = parts[0];
    for (uint other = 1; other < L; other++) whole = joined(whole, parts[other]);
    for (uint c = t; c < cols; c += L) {
        float below = score(row, c) - whole.x;
        y[row * cols + c] = is_log != 0 ? below - log(whole.y) : exp(below) / whole.y;
    }
}
