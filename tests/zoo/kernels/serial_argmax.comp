#version 450
// A thread walks the axis for one output, or for four neighbours where `inner` allows.
#extension GL_GOOGLE_include_directive : require
#include "storage.glsl"

layout(local_size_x = 16) in;
layout(binding = 0) readonly buffer X { STORED x[]; };
layout(binding = 1) writeonly buffer Y { int y[]; };
layout(push_constant) uniform Sizes { uint outputs, dim, inner, lanes, propagate; };

void main() {
    uint first = gl_GlobalInvocationID.x * lanes;
    if (first >= outputs) return;
    for (uint o = first; o < first + lanes; o++) {
        float best = 0;
        int winner = -1;
        for (uint d = 0; d < dim; d++) {
            float value = float(x[(o / inner * dim + d) * inner + o % inner]);
            bool wins = isnan(value) ? propagate != 0 && !isnan(best) : winner < 0 || value > best;
            if (wins) {
                best = value;
                winner = int(d);
            }
        }
        y[o] = max(winner, 0);
    }
}
