#pragma once

struct Candidate {
    float value;
    int index;  // -1: nothing but NaN so far
};

// The larger value wins, and of equal values the earlier, so the order of merging does not matter.
__device__ inline Candidate better(Candidate a, Candidate b) {
    if (b.index < 0) return a;
    if (a.index < 0 || b.value > a.value) return b;
    return b.value == a.value && b.index < a.index ? b : a;
}
