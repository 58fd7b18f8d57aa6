// The order of the search. A minimum is the maximum of the negated values.
#ifdef MINIMUM
#define SIGNED(value) (-(value))
#else
#define SIGNED(value) (value)
#endif

#define NO_KEY (-0x7FFFFFFF - 1)

// TAKES_OVER: a later number does, from an earlier one. WINS_TIE: one index does, against another.
#ifdef LAST
#define TAKES_OVER(later, earlier) ((later) >= (earlier))
#define WINS_TIE(index, other) ((index) > (other))
#else
#define TAKES_OVER(later, earlier) ((later) > (earlier))
#define WINS_TIE(index, other) ((index) < (other))
#endif

// The same where either may be a NaN.
#ifdef PROPAGATE
#define NAN_KEY 0x7FFFFFFF
#define WEAKEST as_float(0xFF800000u)
FUNCTION bool beats(float later, float earlier) {
#ifdef LAST
    return later >= earlier || isnan(later);
#else
    return later > earlier || (isnan(later) && !isnan(earlier));
#endif
}
#else
#define NAN_KEY (NO_KEY + 1)
#define WEAKEST F32_NAN
FUNCTION bool beats(float later, float earlier) {
    return TAKES_OVER(later, earlier) || (isnan(earlier) && !isnan(later));
}
#endif

#if !defined(PROPAGATE) && !defined(VULKAN)
#define stronger fmax
#elif !defined(PROPAGATE) && defined(GL_EXT_spirv_intrinsics)
// GLSL does not say what its max makes of a NaN. SPIR-V's NMax takes the other value.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(set = "GLSL.std.450", id = 80) float stronger(float a, float b);
#else
FUNCTION float stronger(float a, float b) { return beats(b, a) ? b : a; }
#endif

// An integer that sorts as the value does. The test for zero takes in -0, and flushed denormals.
FUNCTION int key_of(float value) {
    int magnitude = to_int(as_uint(value) & 0x7FFFFFFFu);
    return isnan(value) ? NAN_KEY : value == 0.0f ? 0 : value < 0.0f ? -magnitude : magnitude;
}

STRUCT(Part, int key; uint index;)

FUNCTION Part part_of(int key, uint index) {
    Part part;
    part.key = key, part.index = index;
    return part;
}

FUNCTION Part merged(Part a, Part b) {
    bool takes_b = b.key > a.key || (b.key == a.key && WINS_TIE(b.index, a.index));
    return part_of(takes_b ? b.key : a.key, takes_b ? b.index : a.index);
}

// A row of nothing but skipped NaNs gives 0, even where the last of equals wins.
FUNCTION uint answer(Part best) {
#if defined(LAST) && !defined(PROPAGATE)
    if (best.key == NAN_KEY) return 0u;
#endif
    return best.index;
}

#if WAVE > 1
FUNCTION Part shuffled(Part part, uint mask) {
    return part_of(to_int(shuffle_xor(to_uint(part.key), mask)), shuffle_xor(part.index, mask));
}
#endif

// From Ampere on, one instruction reduces a whole wave's integers.
#ifdef __CUDA_ARCH__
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
