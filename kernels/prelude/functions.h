// The operations of a reference that the three languages lack, or leave partly undefined.
// fused_cpu.h compiles them for vectors too, so they choose with `?:` and never with `if`.
#ifdef VULKAN
// Without it, a Vulkan compiler takes x - x for 0, and loses its NaNs.
#define PRECISE precise
// It also keeps products and sums apart, unless they are joined by name.
#define multiply_add fma
#else
#define PRECISE
#define multiply_add(a, b, c) ((a) * (b) + (c))
#endif

#include "gelu.h"

// As a function it works out both sides, where the operator would branch.
FUNCTION float where_f32(bool condition, float a, float b) { return condition ? a : b; }

FUNCTION float where_ordered_f32(bool condition, float a, float b) {
#ifdef VULKAN
    // NVIDIA turns `a > b ? a : b` into a max, which passes over a NaN, even where it is precise.
    if (condition ? isnan(a) : isnan(b)) return F32_NAN;
#endif
    return condition ? a : b;
}

// A NaN wins, as in NumPy.
FUNCTION float minimum_f32(float a, float b) { return isnan(a) || a < b ? a : b; }
FUNCTION float maximum_f32(float a, float b) { return isnan(a) || a > b ? a : b; }

// Mesa drops a product with a constant zero even where it is precise.
FUNCTION float times_zero_f32(float a, float b) {
    uint either = as_uint(a) ^ as_uint(b);
    return (either & 0x7F800000u) == 0x7F800000u ? F32_NAN : as_float(either & 0x80000000u);
}

// The reciprocal of a divisor above 2^126 would be flushed to zero.
FUNCTION float divide_f32(float a, float b) {
    float scale = fabs(b) > 8e37f ? 0.25f : 1.0f;
    return (a * scale) * fast_reciprocal(b * scale);
}

FUNCTION float exp_f32(float x) { return fast_exp2(x * 1.44269504f); }
FUNCTION float rsqrt_f32(float x) { return x == 0.0f ? with_sign_of(F32_INF, x) : inverse_sqrt(x); }
FUNCTION float inverse_root_f32(float x) { return where_f32(x == 0.0f, F32_INF, where_f32(isinf(x), 0.0f, inverse_sqrt(x))); }
FUNCTION float atan_f32(float x) { return isnan(x) ? x : atan(x); }
FUNCTION float cube_f32(float x) { return x * x * x; }

FUNCTION float pow_f32(float a, float b) {
    bool is_whole = floor(b) == b;
    bool is_odd = is_whole && floor(b * 0.5f) != b * 0.5f;
    bool is_one = b == 0.0f || a == 1.0f || (a == -1.0f && isinf(b));
    bool is_nan = isnan(a) || isnan(b) || (a < 0.0f && !is_whole && !isinf(a));
    float size = fast_exp2(b * log2(fabs(a)));
    // Mesa turns that back into its own pow, which gives 0 for every power of 0 or of a NaN.
    size = a != 0.0f ? size : b < 0.0f ? F32_INF : 0.0f;
    return is_one ? 1.0f : is_nan ? F32_NAN : is_odd ? with_sign_of(size, a) : size;
}

// Near zero, tanh and erf take their Taylor series, because the other form cancels there.
FUNCTION float tanh_f32(float x) {
    float s = x * x;
    float series = -0.333333333f + s * (0.133333333f + s * (-0.053968254f + s * 0.021869489f));
    float size = 1.0f - 2.0f * fast_reciprocal(fast_exp2(fabs(x) * 2.88539008f) + 1.0f);
    return s < 0.0625f ? x + x * s * series : with_sign_of(size, x);
}

FUNCTION float erf_f32(float x) {
    float s = x * x;
    float series = 0.112837917f + s * (-0.026866171f + s * (0.005223978f - s * 0.000854833f));
    float size = 1.0f - 2.0f * normal_tail(fabs(x) * 1.41421356f);
    return s < 0.25f ? x * (1.128379167f + s * (-0.376126389f + s * series)) : with_sign_of(size, x);
}

// Signed overflow is undefined, and a reference wraps.
FUNCTION int add_i32(int a, int b) { return to_int(to_uint(a) + to_uint(b)); }
FUNCTION int multiply_i32(int a, int b) { return to_int(to_uint(a) * to_uint(b)); }
FUNCTION int negative_i32(int a) { return to_int(0u - to_uint(a)); }
FUNCTION int abs_i32(int a) { return a < 0 ? negative_i32(a) : a; }
FUNCTION int left_shift_i32(int a, int b) { return to_int(to_uint(a) << (b & 31)); }

// As in NumPy, a quotient rounds down, and dividing by zero gives zero.
FUNCTION uint floor_divide_u32(uint a, uint b) { return b == 0u ? 0u : a / max(b, 1u); }
FUNCTION uint remainder_u32(uint a, uint b) { return b == 0u ? 0u : a % max(b, 1u); }

FUNCTION int floor_divide_i32(int a, int b) {
    uint top = to_uint(abs_i32(a)), bottom = to_uint(abs_i32(b));
    bool is_negative = (a < 0) != (b < 0);
    uint size = floor_divide_u32(is_negative ? top + bottom - 1u : top, bottom);
    return to_int(is_negative ? 0u - size : size);
}

FUNCTION int remainder_i32(int a, int b) {
    return b == 0 ? 0 : to_int(to_uint(a) - to_uint(floor_divide_i32(a, b)) * to_uint(b));
}
