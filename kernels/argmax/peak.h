// A peak is the best of some values, without its place, in one word. Its height is its SIGNED value,
// or a NaN where one wins. Include lanes.h and best.h first.
#if CAPABILITY >= 80
// One instruction compares two words by either rule for NaNs, so a peak is a word as the tensor has them.
#define LOWEST_PEAK LOWEST_WORD
#define BETTER_BY(op) asm(op WORD_TYPE " %0, %0, %1;" : "+r"(a) : "r"(b))

FUNCTION uint better_peak(uint a, uint b, uint order) {
    if (to_uint(ORDER) == 0u) BETTER_BY("max.");
    else if (to_uint(ORDER) == 1u) BETTER_BY("min.");
    else if (to_uint(ORDER) == 2u) BETTER_BY("max.NaN.");
    else BETTER_BY("min.NaN.");
    return a;
}

FUNCTION uint peak_of(Words4 words, uint order) {
    return better_peak(better_peak(better_peak(words.x, words.y, order), words.z, order), words.w, order);
}

FUNCTION float height(uint peak, uint order) {
    if (BYTES(X_TYPE) == 2) peak = better_peak(peak, peak << 16 | peak >> 16, order);
    return SIGNED(DECODE(X_TYPE, peak, 0u));
}
#else
#define LOWEST_PEAK 0xFF800000u

FUNCTION uint better_peak(uint a, uint b, uint order) {
    bool has_nan = PROPAGATES && (isnan(as_float(a)) || isnan(as_float(b)));
    return as_uint(has_nan ? F32_NAN : stronger(as_float(a), as_float(b)));
}

#if defined(HALVES) && defined(GL_EXT_spirv_intrinsics)
// The manifest says where Vulkan's f16 arithmetic is quick, and keeps denormals.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
spirv_instruction(set = "GLSL.std.450", id = 80) f16vec2 stronger_halves(f16vec2 a, f16vec2 b);

FUNCTION uint peak_of(Words4 words, uint order) {
    f16vec2 a = SIGNED(unpackFloat2x16(words.x)), b = SIGNED(unpackFloat2x16(words.y));
    f16vec2 c = SIGNED(unpackFloat2x16(words.z)), d = SIGNED(unpackFloat2x16(words.w));
    f16vec2 best = stronger_halves(stronger_halves(stronger_halves(a, b), c), d);
    f16vec2 sizes = abs(a) + abs(b) + abs(c) + abs(d);
    return as_uint(PROPAGATES && isnan(sizes.x + sizes.y) ? F32_NAN : float(stronger_halves(best, best.yx).x));
}
#else
FUNCTION uint peak_of(Words4 words, uint order) {
    Lanes lanes = unpack(words);
    float best = SIGNED(lanes.at[0]), sizes = fabs(best);
    EACH(lane, LANES - 1u) best = stronger(best, SIGNED(lanes.at[lane + 1u])), sizes += fabs(lanes.at[lane + 1u]);
    // A sum finds a NaN for a third of what comparisons cost.
    return as_uint(PROPAGATES && isnan(sizes) ? sizes : best);
}
#endif

FUNCTION float height(uint peak, uint order) { return as_float(peak); }
#endif
