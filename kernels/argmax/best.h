#include "words.h"

// The order of the search. ORDER is 1 for a minimum, plus 2 where a NaN propagates. The manifest defines
// it as a number, or as `order`, the argument with which one program serves all four.
#define SEEKS_MINIMUM ((to_uint(ORDER) & 1u) != 0u)
#define PROPAGATES ((to_uint(ORDER) & 2u) != 0u)

// A minimum is the maximum of the negated values.
#define SIGNED(value) (SEEKS_MINIMUM ? -(value) : (value))

#define NO_KEY (-0x7FFFFFFF - 1)
#define SKIPPED_KEY (NO_KEY + 1)
#define NAN_KEY (PROPAGATES ? 0x7FFFFFFF : SKIPPED_KEY)

// TAKES_OVER: a later number does, from an earlier one. WINS_TIE: one index does, against another.
#ifdef LAST
#define TAKES_OVER(later, earlier) ((later) >= (earlier))
#define WINS_TIE(index, other) ((index) > (other))
#else
#define TAKES_OVER(later, earlier) ((later) > (earlier))
#define WINS_TIE(index, other) ((index) < (other))
#endif

// The greater of two values. A NaN is passed over.
#ifndef VULKAN
#define stronger fmax
#elif defined(GL_EXT_spirv_intrinsics)
// GLSL does not say what its max makes of a NaN. SPIR-V's NMax takes the other value.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(set = "GLSL.std.450", id = 80) float stronger(float a, float b);
#else
FUNCTION float stronger(float a, float b) { return b > a || isnan(a) ? b : a; }
#endif

// An integer that sorts as the value does. -0 and flushed denormals give 0.
FUNCTION int key_of(float value, uint order) {
#if CAPABILITY
    // NVIDIA's sums have one zero, and one NaN, with every bit set but the sign.
    uint bits = as_uint(value + 0.0f);
    return !PROPAGATES && bits == 0x7FFFFFFFu ? NAN_KEY : to_int(to_int(bits) < 0 ? 0x80000000u - bits : bits);
#else
    int magnitude = to_int(as_uint(value) & 0x7FFFFFFFu);
    int key = value > 0.0f ? magnitude : 0;
    key = value < 0.0f ? -magnitude : key;
    return isnan(value) ? NAN_KEY : key;
#endif
}

FUNCTION float value_of(int key) { return as_float(key < 0 ? 0x80000000u - to_uint(key) : to_uint(key)); }

STRUCT(Part, int key; uint index;)

FUNCTION Part part_of(int key, uint index) {
    Part part;
    part.key = key, part.index = index;
    return part;
}

#ifdef __CUDA_ARCH__
// As one number, which takes two instructions.
FUNCTION long long joined(Part part, uint index) {
    return (long long)((unsigned long long)to_uint(part.key) << 32 | index);
}

FUNCTION bool is_ahead(Part a, Part b) {
    return WINS_TIE(1, 0) ? joined(a, a.index) > joined(b, b.index) : joined(a, b.index) > joined(b, a.index);
}
#else
FUNCTION bool is_ahead(Part a, Part b) { return a.key > b.key || (a.key == b.key && WINS_TIE(a.index, b.index)); }
#endif

FUNCTION Part merged(Part a, Part b) {
    bool takes_b = is_ahead(b, a);
    return part_of(takes_b ? b.key : a.key, takes_b ? b.index : a.index);
}

// A row of nothing but skipped NaNs gives 0, even where the last of equals wins.
FUNCTION uint answer(Part best) {
#ifdef LAST
    if (best.key == SKIPPED_KEY) return 0u;
#endif
    return best.index;
}

// Writes an output's answer, or leaves one of its parts for merge.c.
#if defined(SPLIT) && !defined(GATHERED)
#define WRITE_BEST(place, parts, part, best) \
    STORE8(y, (place) * (parts) + (part), words2(to_uint(best.key), best.index))
#else
#define WRITE_BEST(place, parts, part, best) STORE4(y, place, answer(best))
#endif

#if WAVE > 1
FUNCTION Part shuffled(Part part, uint mask) {
    return part_of(to_int(shuffle_xor(to_uint(part.key), mask)), shuffle_xor(part.index, mask));
}
#endif

// From Ampere on, one instruction reduces a whole wave's integers.
#if defined(__CUDA_ARCH__) && !defined(MERGED)
#if __CUDA_ARCH__ >= 800 && TEAM >= WAVE
#define OWN_WAVE_MERGE
FUNCTION Part wave_merge(Part part, uint, uint) {
    int key = __reduce_max_sync(~0u, part.key);
#ifdef LAST
    return part_of(key, __reduce_max_sync(~0u, part.key == key ? part.index : 0u));
#else
    return part_of(key, __reduce_min_sync(~0u, part.key == key ? part.index : ~0u));
#endif
}
#endif
#endif

#include "../prelude/team.h"
