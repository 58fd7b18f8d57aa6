// The storage types. All that a kernel knows of a type T stands in its block:
//
//   BYTES_T                  its size
//   DECODE_T(word, place)    one of the elements in a 32-bit word
//   ENCODE_T(...)            a word, from as many values as it holds
//   to_T(value)              of a narrow type: the value that storing would leave
//   widen_T, narrow_T        for cpu.h: 16 elements, each in the low bits of a word
#define F32_INF as_float(0x7F800000u)
#define F32_NAN as_float(0x7FC00000u)

FUNCTION float with_sign_of(float size, float x) {
    return as_float(as_uint(size) | (as_uint(x) & 0x80000000u));
}

// Its bits, inverted, for a word whose 0 means "not yet". The one NaN that would give 0 becomes another.
FUNCTION uint never_zero(float x) { return ~min(as_uint(x), 0xFFFFFFFEu); }

// f32
#define BYTES_f32 4
#define DECODE_f32(word, place) as_float(word)
#define ENCODE_f32(a) as_uint(a)
#ifdef CPU
FUNCTION float16 widen_f32(uint16 bits) { return as_float16(bits); }
FUNCTION uint16 narrow_f32(float16 values) { return as_uint16(values); }
#endif

// f16. Each language has instructions of its own for it.
#define BYTES_f16 2
#define DECODE_f16(word, place) ((place) == 0u ? low_f16(word) : high_f16(word))
#define ENCODE_f16(a, b) pack_f16(a, b)

// To nearest even, which pack_f16 does not promise.
FUNCTION float to_f16(float x) {
    uint exponent = min(max((as_uint(x) >> 23) & 255u, 113u), 143u);
    float nearest = rint(x * as_float((264u - exponent) << 23)) * as_float((exponent - 10u) << 23);
    return fabs(nearest) > 65504.0f ? with_sign_of(F32_INF, x) : nearest;
}

#if defined(CPU) && defined(__F16C__)
// As assembly: LLVM would move comparisons and sums into f16, and then take them lane by lane.
#ifdef __AVX512F__
#define CONVERT(instruction, to, from) __asm__(instruction : "=v"(to) : "v"(from))
#else
#define CONVERT(instruction, to, from) \
    __asm__(instruction : "=x"(to.lo) : "x"(from.lo)); __asm__(instruction : "=x"(to.hi) : "x"(from.hi))
#endif

FUNCTION float16 widen_f16(uint16 bits) {
    ushort16 halves = __builtin_convertvector(bits, ushort16);
    float16 values;
    CONVERT("vcvtph2ps %1, %0", values, halves);
    return values;
}

FUNCTION uint16 narrow_f16(float16 values) {
    ushort16 halves;
    CONVERT("vcvtps2ph $0, %1, %0", halves, values);
    return __builtin_convertvector(halves, uint16);
}
#elif defined(CPU)
// By hand: PoCL's vload_half16 is a loop over the lanes.
FUNCTION float16 widen_f16(uint16 bits) {
    uint16 magnitude = ((bits & 0x7FFF) << 13) + (112 << 23);
    float16 denormal = as_float16(magnitude + (1 << 23)) - 0x1p-14f;
    magnitude = magnitude >= (143 << 23) ? magnitude + (112 << 23) : magnitude;
    magnitude = magnitude < (113 << 23) ? as_uint16(denormal) : magnitude;
    return as_float16(magnitude | (bits & 0x8000) << 16);
}

FUNCTION uint16 narrow_f16(float16 values) {
    uint16 bits = as_uint16(values), magnitude = bits & 0x7FFFFFFF;
    uint16 normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    // Adding a half leaves the denormal's bits at the bottom of the sum, rounded.
    uint16 denormal = as_uint16(as_float16(magnitude) + 0.5f) - as_uint(0.5f);
    uint16 rounded = magnitude < (113 << 23) ? denormal : normal;
    rounded = magnitude >= (143 << 23) ? (uint16)0x7C00 : rounded;
    rounded = magnitude > 0x7F800000 ? (uint16)0x7E00 : rounded;
    return rounded | (bits >> 16 & 0x8000);
}
#endif

// bf16
#define BYTES_bf16 2
#define DECODE_bf16(word, place) as_float((place) == 0u ? (word) << 16 : (word) & 0xFFFF0000u)
#ifndef ENCODE_bf16
#define ENCODE_bf16(a, b) UPPER_HALVES(rounded_to_bf16(a), rounded_to_bf16(b))
#define ENCODE_inexact_bf16(a, b) UPPER_HALVES(rounded_away(a), rounded_away(b))
#else
#define ENCODE_inexact_bf16 ENCODE_bf16
#endif
#ifdef VULKAN
// In this form it is one instruction.
#define UPPER_HALVES(a, b) bitfieldInsert(b, (a) >> 16, 0, 16)
#else
#define UPPER_HALVES(a, b) ((a) >> 16 | ((b) & 0xFFFF0000u))
#endif

// A value that has an error of its own may break a tie either way, which takes a third of the instructions.
#define BYTES_inexact_bf16 2
FUNCTION uint rounded_away(float value) { return as_uint(as_float(as_uint(value) & 0xFF800000u) * 0.00390625f + value); }

// To nearest even, in the upper half of the word. Rounding up would turn some NaNs into zero.
FUNCTION uint rounded_to_bf16(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7FC00000u : bits + 0x7FFFu + ((bits >> 16) & 1u);
}

FUNCTION float to_bf16(float x) { return as_float(rounded_to_bf16(x) & 0xFFFF0000u); }

#ifdef CPU
FUNCTION float16 widen_bf16(uint16 bits) { return as_float16(bits << 16); }

FUNCTION uint16 narrow_bf16(float16 values) {
    uint16 bits = as_uint16(values), rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (bits & 0x7FFFFFFF) > 0x7F800000 ? (uint16)0x7FC0 : rounded;
}
#endif

// i32
#define BYTES_i32 4
#define DECODE_i32(word, place) to_int(word)
#define ENCODE_i32(a) to_uint(a)
#define widen_i32 as_int16
#define narrow_i32 as_uint16

// u32
#define BYTES_u32 4
#define DECODE_u32(word, place) (word)
#define ENCODE_u32(a) (a)
#define widen_u32 as_uint16
#define narrow_u32 as_uint16

// u8
#define BYTES_u8 1
#define DECODE_u8(word, place) to_u8(to_int((word) >> 8u * (place)))
#define ENCODE_u8(a, b, c, d) to_uint(to_u8(a) | to_u8(b) << 8 | to_u8(c) << 16 | to_int(to_uint(d) << 24))
FUNCTION int to_u8(int a) { return a & 255; }
#define widen_u8(bits) (as_int16(bits) & 255)
#define narrow_u8 as_uint16

// i8
#define BYTES_i8 1
#define DECODE_i8(word, place) to_i8(to_int((word) >> 8u * (place)))
#define ENCODE_i8(a, b, c, d) ENCODE_u8(a, b, c, d)
FUNCTION int to_i8(int a) { return (a & 127) - (a & 128); }
#define widen_i8(bits) (as_int16((bits) << 24) >> 24)
#define narrow_i8 as_uint16

// The rest follows from a type's size. A `type` may be a macro, as a manifest's defines are.
#define PASTED(a, b) a##b
#define PASTE(a, b) PASTED(a, b)
#define BYTES(type) PASTE(BYTES_, type)
#define BY_SIZE(name, type) PASTE(name, BYTES(type))
#define DECODE(type, word, place) PASTE(DECODE_, type)(word, place)

// One element of a tensor.
#define GET(type, tensor, at) DECODE(type, BY_SIZE(LOAD, type)(tensor, at), 0u)
#define PUT(type, tensor, at, value) BY_SIZE(PUT, type)(type, tensor, at, value)
#define PUT4(type, tensor, at, value) STORE4(tensor, at, ENCODE_##type(value))
#define PUT2(type, tensor, at, value) STORE2(tensor, at, ENCODE_##type(value, 0.0f))
#define PUT1(type, tensor, at, value) STORE1(tensor, at, ENCODE_##type(value, 0, 0, 0))

// Element k of an array of words, and word k of an array of values.
#define LANE(type, words, k) DECODE(type, words[(k) * BYTES(type) / 4u], (k) % (4u / BYTES(type)))
#define WORD(type, values, k) BY_SIZE(WORD, type)(type, values, (k))
#define WORD4(type, values, k) ENCODE_##type(values[k])
#define WORD2(type, values, k) ENCODE_##type(values[2u * k], values[2u * k + 1u])
#define WORD1(type, values, k) \
    ENCODE_##type(values[4u * k], values[4u * k + 1u], values[4u * k + 2u], values[4u * k + 3u])
