#version 450
// A thread for each row keeps the best values so far in a sorted list.
#include "storage.glsl"

layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Values { float values[]; };
layout(binding = 2) writeonly buffer Indices { int indices[]; };
layout(push_constant) uniform Sizes { uint rows, cols; };

#define K 8

bool beats(float later, float earlier) { return later > earlier || isnan(later) && !isnan(earlier); }

void main() {
    uint row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
    float best[K];
    int places[K];
    for (int rank = 0; rank < K; rank++) best[rank] = 0, places[rank] = -1;
    for (int c = 0; c < cols; c++) {
        float value = x[row * cols + c];
        int place = c;
        bool is_in = false;
        for (int rank = 0; rank < K; rank++) {
            is_in = is_in || places[rank] < 0 || beats(value, best[rank]);
            if (is_in) {
                float pushed = best[rank];
                int from = places[rank];
                best[rank] = value, places[rank] = place;
                value = pushed, place = from;
            }
        }
    }
    for (int rank = 0; rank < K; rank++) values[row * K + rank] = best[rank], indices[row * K + rank] = places[rank];
}
